"""Shortens tracebacks to the user's own frames."""

import os
from collections.abc import Iterator
from types import ModuleType, TracebackType

_PACKAGE = os.path.dirname(__file__) + os.sep
# The package does not report bad input with these, so they point to a bug in it, and its frames say where.
_BUGS = (AttributeError, KeyError, NameError, UnboundLocalError)


def entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    """The entries of a traceback, outermost first."""
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def chain(error: BaseException) -> list[BaseException]:
    """An exception, its causes and contexts, and the members of groups among them."""
    found = [error]
    for each in found:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for linked in (each.__cause__, each.__context__, *members):
            if linked is not None and not any(linked is known for known in found):
                found.append(linked)
    return found


def _is_internal(entry: TracebackType, folders: tuple[str, ...]) -> bool:
    frame = entry.tb_frame
    return frame.f_code.co_filename.startswith(folders) or frame.f_globals.get("__name__") == "runpy"


def shorten(error: BaseException, also: str = _PACKAGE) -> None:
    """Drops the frames of fieldnote, and of code under the folder `also`, from an exception and those linked to it."""
    if os.environ.get("FIELDNOTE_FULL_TRACEBACKS") == "1":
        return
    for each in chain(error):
        # A module's `__getattr__` reports a misspelt name, and Python then notes that module.
        short, keep_all = None, type(each) in _BUGS and not isinstance(getattr(each, "obj", None), ModuleType)
        for entry in reversed(list(entries(each.__traceback__))):
            internal = _is_internal(entry, (_PACKAGE, also))
            keep_all = keep_all and internal
            if keep_all or not internal:
                # An interrupt can land on an instruction that has no line.
                line = entry.tb_lineno or entry.tb_frame.f_code.co_firstlineno
                short = TracebackType(short, entry.tb_frame, entry.tb_lasti, line)
        each.__traceback__ = short
