"""The `fieldnote` command."""

import argparse
import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType

from . import _core, alias, tracebacks


def _run_as_main(target: str, *, module: bool) -> None:
    """runpy's public functions discard `__main__` at once, but exit handlers, threads and open files still need it."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    path = os.path.abspath(target)
    if module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif pkgutil.get_importer(path):  # A folder or a zip file.
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        vars(main).update(__file__=path, __cached__=None)
        with io.open_code(path) as file:
            content = file.read()
        exec(pkgutil.read_code(io.BytesIO(content)) or compile(content, path, "exec"), vars(main))


def _run_program(target: str, arguments: list[str], *, module: bool) -> int:
    """Runs a script or module as `python` would, with `taichi` resolving to fieldnote."""
    sys.argv = [target, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if module else os.path.dirname(os.path.realpath(target))
    alias.install()
    try:
        _run_as_main(target, module=module)
        _core.sync()
    except (Exception, KeyboardInterrupt) as error:
        tracebacks.shorten(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run(options: argparse.Namespace) -> int:
    target, *arguments = options.program[options.program[0] == "--" :]
    if not options.module and not os.path.exists(target):
        raise SystemExit(f"fieldnote: no such file: {target}")
    if options.module or not target.lower().endswith(".ipynb"):
        if options.output:
            raise SystemExit("fieldnote: --output is for notebooks")
        return _run_program(target, arguments, module=options.module)

    from pathlib import Path

    from .jupyter import notebook

    # A notebook takes no arguments of its own, so options may follow it too.
    _notebook_options().parse_args(arguments, options)
    notebook.run(Path(target), options.output and Path(options.output))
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
    # As two arguments, they would lose a `--` that stands between them.
    run.add_argument(
        "program", metavar="TARGET", nargs=argparse.PARSER, help="X.py, X.ipynb or a module's name, then its arguments"
    )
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
