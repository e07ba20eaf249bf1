"""What the engine knows of notebook cells. Works under any IPython, and never imports it."""

import sys
from typing import Any

#: Whether the running cell has shown a window, even one that is closed by now.
had_window = False


class Finished(SystemExit):
    """Ends the running cell or script early and successfully."""


def running_shell() -> Any:
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def current() -> int | None:
    """The execution count of the running cell, or None outside one."""
    shell = running_shell()
    if hasattr(shell, "running_cell"):
        return shell.running_cell
    result = shell and shell.displayhook.exec_result
    return result.execution_count if result else None


def label(filename: str) -> str:
    """`cell 7` for the name that IPython gave to that cell's code. Any other name is returned as it is."""
    shell = running_shell()
    count = shell and shell.compile._filename_map.get(filename)
    return filename if count is None else f"cell {count}"
