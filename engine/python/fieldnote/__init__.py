"""An engine for the Taichi language, and a Jupyter kernel built around it."""

from ._core import __version__ as __version__
