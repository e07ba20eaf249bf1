"""Quantised types: numbers of a few bits, which fields pack into words."""

from __future__ import annotations

import builtins
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

from .. import _core, _fields, _snode, _tree_fields
from ..exceptions import TaichiCompilationError, TaichiRuntimeError
from . import is_integral, is_real

__all__ = ["fixed", "float", "int"]


@dataclass(frozen=True)
class _Bits:
    count: builtins.int
    signed: bool = False
    offset: builtins.int = 0


@dataclass(frozen=True)
class QuantType:
    """How a number is stored. Kernels compute with it as a `compute`."""

    compute: Any
    digits: _Bits
    scale: builtins.float | None = None
    exponent: _Bits | None = None
    sharers: tuple[_Bits, ...] = ()


def _count(name: str, value: Any, least: builtins.int, most: builtins.int) -> builtins.int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


def _real(compute: Any) -> Any:
    dtype = _core.DataType.resolve(builtins.float if compute is None else compute)
    if not is_real(dtype):
        raise TypeError(f"compute must be a float type, not {dtype}")
    return dtype


def int(bits: builtins.int, signed: bool = True, compute: Any = None) -> QuantType:
    """An integer of this many bits. A value that does not fit wraps."""
    dtype = _core.DataType.resolve(compute or (builtins.int if signed else _core.default_uint))
    if not is_integral(dtype):
        raise TypeError(f"compute must be an integer type, not {dtype}")
    return QuantType(dtype, _Bits(_count("bits", bits, 1, 64), bool(signed)))


def fixed(
    bits: builtins.int,
    signed: bool = True,
    max_value: builtins.float = 1.0,
    compute: Any = None,
    scale: builtins.float | None = None,
) -> QuantType:
    """A real number in equal steps up to `max_value`, or in steps of `scale`."""
    digits = _Bits(_count("bits", bits, 1, 64), bool(signed))
    step = max_value / 2 ** (digits.count - digits.signed) if scale is None else scale
    if not 0 < step < math.inf:
        raise ValueError("max_value and scale must be positive and finite")
    return QuantType(_real(compute), digits, step)


def float(exp: builtins.int, frac: builtins.int, signed: bool = True, compute: Any = None) -> QuantType:
    """A float with `exp` bits of exponent and `frac` bits of fraction, of which the sign takes one."""
    digits = _Bits(_count("frac", frac, 1 + bool(signed), 23 + bool(signed)), bool(signed))
    return QuantType(_real(compute), digits, exponent=_Bits(_count("exp", exp, 2, 8)))


def field(dtype: Any, element_shape: tuple[builtins.int, ...], shape: Any = None, **options: Any) -> Any:
    """A field of one quantised type, or of one for each component."""
    rows = dtype if isinstance(dtype, list | tuple) else [dtype] * math.prod(element_shape)
    types = [item for row in rows for item in (row if isinstance(row, list | tuple) else [row])]
    if len(types) != math.prod(element_shape) or not all(isinstance(item, QuantType) for item in types):
        raise TaichiRuntimeError(f"a list of types needs a quantised one for each of the {element_shape} components")
    if any(item.compute != types[0].compute for item in types):
        raise TaichiRuntimeError("Member fields of a matrix field must have the same compute type")
    offset = None if shape is None else options.pop("offset", None)
    made = _fields.field(
        _core.MatrixType(types[0].compute, element_shape) if element_shape else types[0].compute, **options
    )
    made._quantised = types
    if shape is not None:
        extents = _snode.extents(shape, "field")
        _snode.root.dense(range(len(extents)), extents).place(made, offset=offset)
    return made


def _scalars(field: Any) -> list[tuple[Any, QuantType]]:
    """The components of a field, with their types."""
    whole = getattr(field, "_whole", field)
    if not getattr(whole, "_quantised", None):
        raise TaichiCompilationError("only a field of a type from ti.types.quant can be packed")
    if whole is not field:
        row, column = (*field._index[1:], 0)[:2]
        return [(field, whole._quantised[row * whole.m + column])]
    if not field.element_shape:
        return [(field, field._quantised[0])]
    return [(field.get_scalar_field(*divmod(at, field.m)), item) for at, item in enumerate(field._quantised)]


class BitpackedFields:
    """Quantised fields that share a word of `max_num_bits` in each cell. Place them in this, then this in a node."""

    def __init__(self, max_num_bits: builtins.int) -> None:
        self._limit = _count("max_num_bits", max_num_bits, 1, 64)
        self._bits = 0
        self._members: list[tuple[Any, QuantType]] = []

    def place(self, *args: Any, shared_exponent: bool = False) -> None:
        """Adds fields. With `shared_exponent` they are floats, which all use the exponent of the largest."""
        members, used = [member for field in args for member in _scalars(field)], self._bits

        def take(bits: _Bits) -> _Bits:
            nonlocal used
            used += bits.count
            return replace(bits, offset=used - bits.count)

        digits = [take(item.digits) for _, item in members]
        if shared_exponent:
            if len(members) < 2:
                raise TaichiCompilationError("At least 2 fields need to be placed when shared_exponent=True")
            first = members[0][1].exponent
            if first is None or any(item.exponent != first for _, item in members):
                raise TaichiCompilationError("fields that share an exponent must be quantised floats with one `exp`")
            shared = take(first)
        placed = []
        for (field, item), own in zip(members, digits, strict=True):
            exponent = shared if shared_exponent else item.exponent and take(item.exponent)
            sharers = tuple(digits) if shared_exponent else ()
            placed.append((field, replace(item, digits=own, exponent=exponent, sharers=sharers)))
        if used > self._limit:
            raise TaichiCompilationError(f"these fields need {used} bits, and max_num_bits is {self._limit}")
        self._bits, self._members = used, self._members + placed

    def _place_in(self, node: _snode.SNode, offset: Any) -> list[Any]:
        if self._members:
            tree = node._tree or _core.SparseTree(node._grid)
            tree.pack(self._members, self._bits, node._level, node._grid, _snode.least_indices(node.shape, offset))
            for field, _ in self._members:
                _tree_fields.adopt(field, node, tree)
        # This object may outlive the fields, and must not keep them.
        fields, self._members, self._bits = [field for field, _ in self._members], [], 0
        return fields


def place_alone(field: Any, node: _snode.SNode, offset: Any) -> None:
    """Packs each component of a field with itself in the neighbouring cells."""
    for component, _ in _scalars(field):
        pack = BitpackedFields(node._cell_bits)
        pack.place(component)
        pack._place_in(node, offset)
