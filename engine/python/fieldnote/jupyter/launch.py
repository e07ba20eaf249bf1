"""Starts the kernel. The sockets open first, so that clients connect while IPython loads."""

import argparse
import faulthandler
import gc
import os
import sys
from collections.abc import Callable, Sequence

from .. import _core
from . import interrupts

INFO = {
    "implementation": "fieldnote",
    "implementation_version": _core.__version__,
    "language_info": {
        "name": "python",
        "version": sys.version.split()[0],
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "pygments_lexer": "ipython3",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "nbconvert_exporter": "python",
    },
    "banner": f"fieldnote {_core.__version__}, Python {sys.version.split()[0]}\n`import taichi as ti` gives its engine.\n",
    "help_links": [],
    "debugger": False,
    "supported_features": [],
}


def serve(arguments: Sequence[str], load_package: Callable[[], None]) -> None:
    """Runs a kernel in this process until it is shut down."""
    parser = argparse.ArgumentParser(prog="fieldnote_launcher", allow_abbrev=False)
    parser.add_argument("-f", "--f", required=True, metavar="CONNECTION_FILE")
    # Front ends add arguments of their own.
    options, arguments = parser.parse_known_args(arguments)
    interrupts.install()
    # A crash takes the captured descriptors with it, so its report goes to the log of whoever started the kernel.
    faulthandler.enable(os.dup(2))
    try:
        server = _core.KernelServer(options.f, INFO)
    except OSError as error:
        raise SystemExit(f"fieldnote: {error}") from None
    try:
        # What is loaded now lives as long as the process: no collection need ever look at it.
        gc.disable()
        load_package()
        from . import terminal
        from .kernel import Kernel

        kernel = Kernel(server, arguments)
        terminal.register(kernel.shell, options.f)
        gc.freeze()
        gc.enable()
        kernel.run_startup_files()
        interrupts.install()
        interrupts.take()
        server.serve(kernel)
    finally:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        server.close()
