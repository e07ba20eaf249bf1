"""What `import taichi` finds in a spawned child process. Installing the alias replaces this module."""

from fieldnote import alias

alias.install()
