"""What an object holds, each with the expression that reaches it. No code of the object's runs."""

import gc
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from . import _core, _source

METHODS = (MethodType, _core.Method, _core.BoundKernel)


def _spelling(key: Any) -> str | None:
    """A dictionary's key as text, if that is the same in every process."""
    if isinstance(key, Enum):
        return f"{type(key).__name__}.{key.name}"
    if isinstance(key, tuple):
        parts = [_spelling(part) for part in key]
        return None if None in parts else f"({', '.join(map(str, parts))})"
    key = key.item() if isinstance(key, np.generic) else key
    return repr(key) if type(key) in (str, bytes, int, bool, float, type(None), _core.DataType) else None


def _attributes(item: Any) -> Iterator[tuple[str, Any]]:
    """Those in the object's dictionary, and those in its slots."""
    places = {"__dict__": None} | {
        name: slot
        for kind in type(item).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if type(slot) is MemberDescriptorType
    }
    for name, slot in places.items():
        try:
            yield from [(name, slot.__get__(item))] if slot else list(object.__getattribute__(item, name).items())
        except AttributeError:
            continue


def children(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    kind = type(item)
    if issubclass(kind, dict):
        if "__builtins__" not in item:
            for position, (key, value) in enumerate(dict.items(item)):
                spelling = _spelling(key)
                yield f"{path}[{spelling}]" if spelling else f"value {position} of {path}", value
    elif issubclass(kind, list | tuple | deque):
        yield from ((f"{path}[{index}]", value) for index, value in enumerate(item))
    elif kind is np.ndarray:
        if item.dtype == object:
            yield from ((f"{path}{list(index)}", value) for index, value in np.ndenumerate(item))
    elif issubclass(kind, _core.Function):
        yield path, item.__wrapped__
    elif kind in METHODS:
        yield f"{path}.__self__", item.__self__
    elif kind is partial:
        yield from ((f"{path}.{name}", getattr(item, name)) for name in ("func", "args", "keywords"))
    elif kind is FunctionType:
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or ()):
            yield from ((f"{name}, in the closure of {path}", value) for value in gc.get_referents(cell))
        yield from ((f"the default {name} of {path}", value) for name, value in _source.defaults(item).items())
    elif not issubclass(kind, ModuleType | type) or getattr(item, "__module__", None) == "__main__":
        yield from ((f"{path}.{name}", value) for name, value in _attributes(item) if name != "field_dict")


def may_hold(item: Any) -> bool:
    """Whether an object can have children. The garbage collector does not see into NumPy's arrays."""
    return gc.is_tracked(item) or type(item) is np.ndarray
