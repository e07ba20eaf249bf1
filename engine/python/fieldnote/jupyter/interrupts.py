"""Raises KeyboardInterrupt in the user's code, and never in the middle of the kernel's own bookkeeping.

Where a signal has landed is read off the stack, so there is no flag whose setting could itself be interrupted. The
innermost function marked below decides. An interrupt that cannot be raised waits for the next chance.
"""

import signal
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_interruptible: dict[CodeType, bool] = {}
_pending = False
#: Called when an interrupt has to wait.
on_deferred: Callable[[], object] | None = None


def allowed(function: Function) -> Function:
    """Marks a function that runs the user's code, and survives an interrupt at any point."""
    _interruptible[function.__code__] = True
    return function


def deferred(function: Function) -> Function:
    """Marks a function that has to run to its end."""
    _interruptible[function.__code__] = False
    return function


@allowed
def call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Calls a function that may be interrupted."""
    return function(*arguments, **options)


def on_signal(number: int, frame: FrameType | None) -> None:
    # asyncio loses a wake-up if it is interrupted on its way to a callback.
    only_asyncio = True
    while frame:
        only_asyncio = only_asyncio and str(frame.f_globals.get("__name__")).startswith("asyncio.")
        if frame.f_code in _interruptible:
            if _interruptible[frame.f_code] and not only_asyncio:
                raise KeyboardInterrupt
            break
        frame = frame.f_back
    defer()


def install() -> None:
    """Takes over SIGINT, or takes it back from the user's code."""
    if signal.getsignal(signal.SIGINT) is not on_signal:
        signal.signal(signal.SIGINT, on_signal)


def defer() -> None:
    global _pending
    _pending = True
    if on_deferred:
        on_deferred()


def take() -> bool:
    """Whether an interrupt was waiting. It no longer is."""
    global _pending
    was, _pending = _pending, False
    return was
