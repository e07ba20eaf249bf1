"""The `fieldnote` command."""

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from . import _core, alias, tracebacks


def _run_program(target: str, arguments: list[str], *, module: bool) -> int:
    """Runs a script or module as `python` would, with `taichi` resolving to fieldnote."""
    sys.argv = [target, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if module else os.path.dirname(os.path.realpath(target))
    alias.install()
    try:
        if module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(target), run_name="__main__")
        _core.sync()
    except (Exception, KeyboardInterrupt) as error:
        tracebacks.shorten(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run(options: argparse.Namespace) -> int:
    if not options.module and not os.path.exists(options.target):
        raise SystemExit(f"fieldnote: no such file: {options.target}")
    if options.module or not options.target.lower().endswith(".ipynb"):
        if options.output:
            raise SystemExit("fieldnote: --output is for notebooks")
        return _run_program(options.target, options.arguments, module=options.module)

    from pathlib import Path

    from .jupyter import notebook

    # A notebook takes no arguments of its own, so options may follow it too.
    _notebook_options().parse_args(options.arguments, options)
    notebook.run(Path(options.target), options.output and Path(options.output))
    return 0


def _install(options: argparse.Namespace) -> int:
    from .jupyter import spec

    try:
        print(f"Installed the kernel in {spec.install(options.prefix)}")
    except OSError as error:
        raise SystemExit(f"fieldnote: cannot install the kernel: {error}") from None
    return 0


def _doctor(_: argparse.Namespace) -> int:
    from . import doctor

    return doctor.run()


def _notebook_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fieldnote run X.ipynb", add_help=False)
    parser.add_argument("-o", "--output", metavar="FILE", help="save the notebook here with its outputs")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fieldnote", description="Run Taichi programs on fieldnote's engine.")
    parser.add_argument("--version", action="version", version=f"fieldnote {_core.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a script, module or notebook, with `taichi` resolving to fieldnote",
        parents=[_notebook_options()],
    )
    run.add_argument("-m", dest="module", action="store_true", help="TARGET is the name of a module")
    run.add_argument("target", metavar="TARGET", help="X.py, X.ipynb, or a module's name")
    run.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="the program's own arguments")
    run.set_defaults(command=_run)

    install = commands.add_parser("install", help="register the kernel for another environment's Jupyter")
    install.add_argument("--prefix", help="that environment's folder (default: every Jupyter of this user)")
    install.set_defaults(command=_install)

    commands.add_parser("doctor", help="list the back ends, their limits, and why one is missing").set_defaults(
        command=_doctor
    )

    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = _parser().parse_args(arguments)
    return options.command(options)
