"""Finds and parses the source of functions, for the front end."""

from __future__ import annotations

import _ast
import os
import sys

from . import _core
from .exceptions import TaichiSyntaxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import CodeType, FunctionType
    from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep
_VARIADIC = 0x04 | 0x08  # the code flags for *args and **kwargs
_PARSED: dict[str, _core.Syntax] = {}
_PARSED_LIMIT = 4096
_CARRIED = "<source for fieldnote>"


def carrying(code: CodeType, statement: Any, lines: list[str]) -> CodeType:
    """The same code, in which every function has the lines of its top-level statement as one more constant.

    A pickled function keeps its constants, and so its source reaches a process that has no such file or cell.
    """
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
    source = (_CARRIED, first, *lines[first - 1 : statement.end_lineno])

    def add(code: CodeType) -> CodeType:
        constants = [add(it) if type(it) is type(code) else it for it in code.co_consts]
        return code.replace(co_consts=(*constants, source))

    # A local variable's annotation has no bytecode, and a pickler finds the globals to send in that.
    annotations = (node.annotation for node in _walk(statement) if isinstance(node, _ast.AnnAssign))
    names = {node.id for annotation in annotations for node in _walk(annotation) if isinstance(node, _ast.Name)}
    uses = compile(f"lambda: [{', '.join(sorted(names))}]", code.co_filename, "eval").co_consts[0]
    return add(code.replace(co_consts=(*code.co_consts, uses)))


def carried(code: CodeType) -> tuple[int, list[str]] | None:
    """What `carrying` added: the number of the first line, and the lines."""
    last = code.co_consts[-1] if code.co_consts else None
    return (last[1], list(last[2:])) if type(last) is tuple and last[:1] == (_CARRIED,) else None


def _lines(function: FunctionType) -> list[str]:
    import linecache

    file = function.__code__.co_filename
    linecache.checkcache(file)
    lines = linecache.getlines(file, function.__globals__)
    if source := carried(function.__code__):
        first, own = source
        return lines if lines[first - 1 : first - 1 + len(own)] == own else ["\n"] * (first - 1) + own
    if not lines and file == "<string>" and "-c" in sys.orig_argv:
        return sys.orig_argv[len(sys.orig_argv) - len(sys.argv)].splitlines(keepends=True)
    return lines


def _evaluate(annotation: str, function: FunctionType) -> Any:
    """Evaluates a postponed annotation where it was written. One that means nothing is left as text."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals is not function.__globals__
    ):
        frame = frame.f_back
    names: dict[str, Any] = {}
    while frame.f_globals is function.__globals__:
        names = dict(frame.f_locals) | names
        if frame.f_back is None or frame.f_code.co_flags & 0x01:  # a function, and not the body of a class
            break
        frame = frame.f_back
    try:
        return eval(annotation, function.__globals__, names)
    except (NameError, AttributeError, SyntaxError):
        return annotation


def capture(
    function: FunctionType, decorated: bool
) -> tuple[list[str] | None, Sequence[str], dict[str, Any], bool, bool]:
    """A function's file as it is now, its parameters and annotations, and whether it is a method and variadic."""
    code = function.__code__
    annotations = function.__annotations__ if decorated else {}
    for annotation in annotations.values():
        if type(annotation) is str:
            annotations = {name: _evaluate(it, function) if type(it) is str else it for name, it in annotations.items()}
            break
    owner = function.__qualname__.rpartition(".")[0]
    return (
        None if code.co_filename.startswith(_PACKAGE) else _lines(function),
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
        annotations,
        bool(owner) and not owner.endswith("<locals>"),
        bool(code.co_flags & _VARIADIC),
    )


def defaults(function: Any) -> dict[str, Any]:
    """The default value of each parameter that has one."""
    if isinstance(function, _core.Function):
        function = function.__wrapped__
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=True)) | (function.__kwdefaults__ or {})


def changes_arguments(function: Any, values: list[Any], names: list[str]) -> bool:
    """Whether a call changes its arguments. The last of them have these names."""
    before, count = repr(values), len(values) - len(names)
    try:
        function(*values[:count], **dict(zip(names, values[count:], strict=True)))
    except Exception:
        return False  # The real call raises this again, where it can be told apart.
    return repr(values) != before


def _tree(text: str) -> Any:
    return compile(text, "<kernel>", "exec", _ast.PyCF_ONLY_AST | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _own_lines(code: CodeType, lines: list[str]) -> list[str]:
    """The lines of a `def` and its decorators, going by the code's line numbers and then by indentation."""
    first = code.co_firstlineno - 1
    margin = len(lines[first]) - len(lines[first].lstrip())
    end = max([first + 1] + [line or 0 for _, _, line in code.co_lines()])
    for number in range(end, len(lines)):
        text = lines[number].lstrip()
        if text and not text.startswith("#"):
            if len(lines[number]) - len(text) <= margin and not text.startswith((")", "]", "}")):
                break
            end = number + 1
    return ["if 1:\n" if margin else "\n", *lines[first:end]]


def _walk(node: Any) -> Iterator[Any]:
    import ast

    return ast.walk(node)


def _search(code: CodeType, lines: list[str]) -> Any:
    """Finds a function in its whole file: the innermost one that starts on its line and contains all of its code."""
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]

    def matches(node: Any) -> bool:
        if isinstance(node, _ast.FunctionDef):
            return (
                node.name == code.co_name
                and min([node.lineno] + [part.lineno for part in node.decorator_list]) == code.co_firstlineno
            )
        if not (isinstance(node, _ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno):
            return False
        body = node.body
        return all(
            (body.lineno, body.col_offset) <= (top, left) and (bottom, right) <= (body.end_lineno, body.end_col_offset)  # type: ignore[operator]
            for top, bottom, left, right in spans
        )

    return [None, *filter(matches, _walk(_tree("".join(lines))))][-1]


def parse(function: FunctionType, lines: list[str] | None) -> tuple[_core.Syntax, str, str, int, bool]:
    """A function's syntax, file, name, the number of the syntax's first line, and whether it is the package's own."""
    code, is_library = function.__code__, lines is None
    lines = _lines(function) if lines is None else lines
    missing = TaichiSyntaxError(
        f"the source of `{code.co_name}` is not available: define it in a file or a notebook cell, and if the file "
        "has changed, load it again"
    )
    if code.co_firstlineno > len(lines):
        raise missing
    if code.co_name != "<lambda>":
        own = _own_lines(code, lines)
        text = "".join(own)
        if text not in _PARSED:
            try:
                node = _tree(text).body[0]
            except (SyntaxError, IndexError):
                node = None
            node = node.body[0] if isinstance(node, _ast.If) else node
            if isinstance(node, _ast.FunctionDef) and node.name == code.co_name:
                if len(_PARSED) >= _PARSED_LIMIT:
                    _PARSED.clear()
                _PARSED[text] = _core.Syntax(node, own)
        if syntax := _PARSED.get(text):
            return syntax, code.co_filename, code.co_name, code.co_firstlineno - 1, is_library
    key = f"{code.co_firstlineno}{[*code.co_positions()][-2:]}{''.join(lines)}"
    if key not in _PARSED:
        if (node := _search(code, lines)) is None:
            raise missing
        _PARSED[key] = _core.Syntax(node, lines)
    return _PARSED[key], code.co_filename, code.co_name, 1, is_library


def add_frames(error: BaseException, stack: list[tuple[str, str, int]]) -> None:
    """Gives an exception a traceback through these files, functions and lines, as if Python had run them."""
    from types import FunctionType, TracebackType

    traceback = None
    for file, name, line in reversed(stack):
        # A generator that never starts has a frame, and that frame holds on to no other.
        code = _placeholder.__code__.replace(co_filename=file, co_name=name, co_qualname=name, co_firstlineno=line)
        traceback = TracebackType(traceback, FunctionType(code, {"__name__": "__kernel__"})().gi_frame, 0, line)
    error.__traceback__ = traceback


def _placeholder() -> Iterator[None]:
    yield
