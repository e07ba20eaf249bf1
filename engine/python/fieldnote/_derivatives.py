"""The `grad` and `dual` of fields and ndarrays."""

from __future__ import annotations

import sys
from _weakrefset import WeakSet

from . import _core, _snode
from .exceptions import GradientError, TaichiRuntimeError
from .types import is_real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The living fields and ndarrays that have memory of their own, other than derivatives.
primals: WeakSet[Any] = WeakSet()
# The living derivatives, by the name of the attribute that they are.
derivatives: dict[str, WeakSet[Any]] = {"grad": WeakSet(), "dual": WeakSet()}


def link(field: Any, kind: str, derivative: Any) -> Any:
    """Makes one field or ndarray the `grad` or `dual` of another."""
    _core.link_derivative(field, derivative, kind == "dual")
    primals.discard(derivative)
    derivatives[kind].add(derivative)
    vars(derivative).update(grad=None, dual=None)
    vars(field)[kind] = derivative
    return derivative


class Derivative:
    """A field's `grad` or `dual`. It is made when it is first asked for, and counts once it is placed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.kind = name

    def __get__(self, field: Any, owner: type | None = None) -> Any:
        from ._fields import StructField, _Component, _unplaced

        if field is None:
            return self
        if isinstance(field, _Component):
            whole = getattr(field._whole, self.kind)
            return None if whole is None else whole.get_scalar_field(*field._index[1:])
        if isinstance(field, StructField):
            members = {key: getattr(member, self.kind) for key, member in field.field_dict.items()}
            members = {key: member for key, member in members.items() if member is not None}
            if not members:
                return None
            element = _core.StructType("struct", {key: member._element for key, member in members.items()}, {})
            made = StructField(field.dtype if len(members) == len(field.field_dict) else element, [*members.values()])
            vars(made).update(members | {"field_dict": members, "grad": None, "dual": None})
            return vars(field).setdefault(self.kind, made)
        return link(field, self.kind, _unplaced(field._element)) if is_real(field.dtype) else None


def _context() -> Any:
    """The tape or forward mode that this thread is inside, if any."""
    contexts = sys.modules.get("fieldnote.ad._contexts")
    return contexts and contexts.current.context


def copy_if_recording(target: Any, source: Any) -> bool:
    """Inside a tape or forward mode, copies in a way that has a derivative. Returns whether it did."""
    if _context() is None or (target.shape, target.element_shape) != (source.shape, source.element_shape):
        return False
    from .ad._copy import copy_differentiably

    copy_differentiably(target, source)
    return True


def refuse_if_recording(what: str) -> None:
    """For a routine whose work a derivative cannot follow, since Python does part of it."""
    if (context := _context()) is not None and not context.is_paused:
        raise GradientError(
            f"{what} has no derivative: call it in a ti.ad.grad_replaced function, or in a ti.ad.no_grad one if its "
            "result is meant as a constant"
        )


def require_floats(field: Any) -> None:
    for leaf in field._leaves():
        if not is_real(leaf.dtype):
            raise TaichiRuntimeError(
                f"{leaf.dtype} is not supported for field with `needs_grad=True` or `needs_dual=True`."
            )


def place(leaf: Any, kind: str) -> None:
    """Places a field's derivative beside it, unless that is done. It takes memory from its first use."""
    derivative = getattr(leaf, kind)
    if derivative is None or derivative._is_placed:
        return
    if leaf._activity is not None:
        leaf.parent().place(derivative, offset=leaf._offset)
        return
    _snode.attach(derivative, leaf.shape, leaf._offset, leaf._order)
    if leaf._snode is not None:
        derivative._snode = _snode.SNode(leaf._snode._parent)
        if builder := leaf._snode._builder:
            builder._fields.append(_snode.ref(derivative))


def place_under(node: _snode.SNode, kind: str) -> None:
    """Places the derivative of each field that is placed under a node."""
    for field in list(primals):
        if field._is_placed and hasattr(field, "snode"):
            above = field.snode
            while above is not None and above is not node:
                above = above.parent()
            if above is node:
                place(field, kind)
