"""Reads a program's source to tell a loop that only a viewer can end from one that ends by itself."""

import ast
import linecache
import sys
from collections.abc import Iterator
from types import FrameType

#: What a program reads in order to learn what the viewer did.
_INPUT = {"get_event", "get_events", "has_key_event", "is_pressed"}
_LEAVING = {"exit", "quit", "_exit"}


def waits_for_viewer() -> bool:
    """Whether the caller is inside such a loop. Where in doubt, or with no source to read, it is not."""
    engine = sys.modules["fieldnote"]
    frame: FrameType | None = sys._getframe(1)
    while frame:
        # The loops of the kernel, of test runners and of other libraries are not the program's.
        names = frame.f_globals
        is_ours = str(names.get("__name__")).startswith("fieldnote")
        is_program = not is_ours and (names.get("__name__") == "__main__" or any(it is engine for it in names.values()))
        if is_program and any(map(_is_endless, _loops_around(frame))):
            return True
        frame = frame.f_back
    return False


def _loops_around(frame: FrameType) -> Iterator[ast.While | ast.For]:
    try:
        nodes: list[ast.AST] = [ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))]
    except SyntaxError:
        return
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.stmt) and not node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
            continue
        # An exception that the program catches may be how its loop ends.
        if isinstance(node, ast.Try) and any(_name(each.type) != "KeyboardInterrupt" for each in node.handlers):
            return
        if isinstance(node, ast.While | ast.For):
            yield node
        nodes += ast.iter_child_nodes(node)


def _name(node: ast.AST | None) -> str | None:
    return getattr(node, "id", getattr(node, "attr", None))


def _needs_input(test: ast.expr) -> bool:
    """Whether a condition is false, or a sequence empty, until the viewer does something."""
    match test:
        case ast.BoolOp(op, values):
            return (any if isinstance(op, ast.And) else all)(map(_needs_input, values))
        case ast.UnaryOp(ast.Not()):
            return False
    return any(isinstance(node, ast.Attribute) and node.attr in _INPUT for node in ast.walk(test))


def _unprompted(nodes: list[ast.AST], nested: bool = False) -> Iterator[ast.AST]:
    """The nodes that can run with no input, less the breaks that leave only an inner loop."""
    for node in nodes:
        inner = list(ast.iter_child_nodes(node))
        match node:
            case ast.If(test) | ast.While(test) | ast.For(iter=test) if _needs_input(test):
                inner = [*node.orelse]
            case ast.Break() if nested:
                continue
        yield node
        if not isinstance(node, ast.FunctionDef):
            yield from _unprompted(inner, nested or isinstance(node, ast.While | ast.For))


def _is_endless(loop: ast.While | ast.For) -> bool:
    def assigned(nodes: Iterator[ast.AST]) -> set[str | None]:
        return {_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}

    def holds(test: ast.expr) -> bool:
        match test:
            case ast.Constant(value):
                return bool(value)
            case ast.BoolOp(op, values):
                return (all if isinstance(op, ast.And) else any)(map(holds, values))
            case ast.UnaryOp(ast.Not(), operand) if _needs_input(operand):
                return True
            case ast.Name(flag) | ast.UnaryOp(ast.Not(), ast.Name(flag)):
                return flag in assigned(ast.walk(loop)) - assigned(_unprompted([*loop.body]))
        return False

    def leaves(node: ast.AST) -> bool:
        is_exit = isinstance(node, ast.Call) and _name(node.func) in _LEAVING
        return is_exit or isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Yield | ast.YieldFrom | ast.Await)

    if isinstance(loop, ast.While):
        repeats = holds(loop.test)
    else:
        repeats = isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) in ("count", "itertools.count")
    return repeats and not any(map(leaves, _unprompted([*loop.body])))
