"""Pickles kernels, functions and struct types as the pickler would a plain function.

`pickle` refers to a function by name, and cloudpickle sends one from a cell or a script by value, with the globals
that it uses. An object cannot tell which of them is asking. So it hands over its *carrier*: a plain function that can
be looked up as `NAME._carrier`. What arrives is either that very function, whose owner is known, or a copy to build on.

A function that refers back to its owner arrives twice: first as a shell, which must do to make the owner, then whole.
"""

import ast
import weakref
from types import FunctionType
from typing import Any

from . import _core, _source
from .types import StructType

_owners: weakref.WeakKeyDictionary[FunctionType, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def _adopt(owner: Any, carrier: FunctionType) -> Any:
    _owners[carrier] = weakref.ref(owner)
    vars(owner)["_own_carrier"] = carrier
    return owner


def _owner(carrier: FunctionType) -> Any:
    return _owners[carrier]() if carrier in _owners else None


def _name(carrier: Any, owner: Any) -> FunctionType:
    carrier.__module__, carrier.__qualname__ = owner.__module__, f"{owner.__qualname__}._carrier"
    _adopt(owner, carrier)
    return carrier


def _copy_defaults(target: FunctionType, source: FunctionType) -> None:
    target.__defaults__, target.__kwdefaults__ = source.__defaults__, source.__kwdefaults__
    target.__doc__ = source.__doc__


def function_carrier(owner: Any, lines: list[str] | None) -> FunctionType:
    """A copy of a kernel's or `ti.func`'s function that has its source inside. `lines` are those of its file."""
    if "_own_carrier" not in vars(owner):
        function = owner.__wrapped__
        code = function.__code__
        if lines and not _source.carried(code):
            for statement in ast.parse("".join(lines)).body:
                if (statement.end_lineno or 0) >= code.co_firstlineno:
                    code = _source.carrying(code, statement, lines)
                    break
        _name(FunctionType(code, function.__globals__, closure=function.__closure__), owner)
    _copy_defaults(owner._own_carrier, owner.__wrapped__)
    return owner._own_carrier


def reduce_function(owner: Any, role: str, annotations: dict[str, Any]) -> Any:
    return _arrive_function, (owner._carrier, role, owner.__qualname__, annotations)


def _arrive_function(carrier: FunctionType, role: str, name: str, annotations: dict[str, Any]) -> Any:
    if (owner := _owner(carrier)) is None:
        function = FunctionType(carrier.__code__, carrier.__globals__, closure=carrier.__closure__)
        function.__qualname__, function.__annotations__ = name, annotations
        owner = _core.Kernel.decorate(function) if role == "kernel" else _core.Function.decorate(function, role)
        _adopt(owner, carrier)
    if owner.__wrapped__.__code__ is carrier.__code__:
        _copy_defaults(owner.__wrapped__, carrier)
    return owner


def bind(function: Any, receiver: Any) -> Any:
    return function.__get__(receiver, type(receiver))


def struct_carrier(owner: StructType) -> FunctionType:
    """An empty function that has a struct type's methods as an attribute."""
    if "_own_carrier" not in vars(owner):
        vars(_name(lambda: None, owner)).update(methods=owner.methods)
    return owner._own_carrier


def reduce_struct(owner: StructType) -> Any:
    return _arrive_struct, (owner._carrier, owner.__name__, owner.__module__, owner.__qualname__, owner.members)


def _arrive_struct(carrier: FunctionType, name: str, module: str, qualname: str, members: dict[str, Any]) -> Any:
    if (owner := _owner(carrier)) is None:
        owner = _adopt(StructType(name, members, {}), carrier)
        vars(owner).update(__module__=module, __qualname__=qualname)
    owner.methods.update(vars(carrier).get("methods", ()))
    return owner
