"""The decorators."""

from __future__ import annotations

from . import _core
from .exceptions import TaichiSyntaxError
from .types import StructType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Class = TypeVar("Class", bound=type)


def kernel(fn: Callable[..., Any]) -> Any:
    """Makes a function a kernel: Python calls it, and it runs compiled, with its outermost loops in parallel.

    Every parameter needs a type, and so does the result. A launch sees the present values of the globals,
    attributes, functions and fields that the kernel uses.
    """
    return _core.Kernel.decorate(fn)


def func(fn: Callable[..., Any], is_real_function: bool = False) -> Any:
    """Makes a function that kernels can call. It is inlined, and takes its arguments by value unless annotated with
    `ti.template()`."""
    return _core.Function.decorate(fn, "real_func" if is_real_function else "func")


def real_func(fn: Callable[..., Any]) -> Any:
    """As `ti.func`, for a function that may recurse and may return from anywhere. Its parameters need types."""
    return _core.Function.decorate(fn, "real_func")


def pyfunc(fn: Callable[..., Any]) -> Any:
    """As `ti.func`, for a function that Python can call too."""
    return _core.Function.decorate(fn, "pyfunc")


def data_oriented(cls: Class) -> Class:
    """Marks a class whose methods are kernels. Any class may have such methods, so this changes nothing."""
    return cls


def dataclass(cls: type) -> Any:
    """Makes a struct type of a class's annotated members. Its methods may be `ti.func`s."""
    import sys

    members: dict[str, Any] = {}
    methods: dict[str, Any] = {}
    caller = sys._getframe(1)
    for base in reversed(cls.__mro__[:-1]):
        for name, member in getattr(base, "__annotations__", {}).items():
            if hasattr(base, name):
                raise TaichiSyntaxError("Default value in @dataclass is not supported.")
            members[name] = eval(member, caller.f_globals, caller.f_locals) if isinstance(member, str) else member
        methods |= {name: value for name, value in vars(base).items() if callable(value) or name[:2] != "__"}
    struct = StructType(cls.__name__, members, methods)
    vars(struct).update(__doc__=cls.__doc__, __module__=cls.__module__, __qualname__=cls.__qualname__)
    return struct
