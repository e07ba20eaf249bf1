"""Opens the kernel's sockets before anything else loads.

A client that finds no socket sleeps for 100 to 200 ms before it tries again, and then takes 200 ms more to settle.
NumPy, the engine and IPython load in that time. `python -m fieldnote` would load the first two beforehand.
"""

import importlib.util
import sys
from functools import partial
from typing import Any


def main() -> None:
    # The package is registered without running its `__init__`, which is enough to import its submodules.
    spec: Any = importlib.util.find_spec("fieldnote")
    package = sys.modules["fieldnote"] = importlib.util.module_from_spec(spec)
    from fieldnote.jupyter import launch

    launch.serve(sys.argv[1:], load_package=partial(spec.loader.exec_module, package))


if __name__ == "__main__":
    main()
