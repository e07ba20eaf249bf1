"""The magics that ipykernel has in place of a terminal's commands."""

import os
import shlex
from pathlib import Path
from typing import Any

from IPython.core.page import page


def register(shell: Any, connection_file: str) -> None:
    command = shlex.join(["jupyter", "console", "--existing", os.path.abspath(connection_file)])

    def clear(line: str) -> None:
        """Clears the cell's output."""
        shell.display_pub.clear_output()

    def less(line: str) -> None:
        """`%less FILE` shows a file in the pager."""
        page(Path(line.strip().strip("\"'")).expanduser().read_text(errors="replace"))

    def man(line: str) -> None:
        """`%man NAME` shows a manual page in the pager."""
        page(shell.getoutput(f"man {line}", split=False))

    def connect_info(line: str) -> None:
        """Prints the command that connects another client to this kernel."""
        print(command)

    for name, magic in {"clear": clear, "less": less, "more": less, "man": man, "connect_info": connect_info}.items():
        shell.register_magic_function(magic, "line", name)
