"""Fields and ndarrays. Their memory and element access are the engine's; this is the rest of their interface."""

from __future__ import annotations

import sys
import weakref

from . import _core, _derivatives, _snode, types
from ._core import MatrixType
from ._snode import SNode
from .exceptions import TaichiCompilationError, TaichiRuntimeError, TaichiSyntaxError
from .types import StructType, is_real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, NoReturn, Self


class Layout:
    """How Taichi would arrange components. Both are accepted, and the engine picks the arrangement itself."""

    AOS = "AOS"
    SOA = "SOA"


def _current_cell() -> int | None:
    cells = sys.modules.get("fieldnote.cells")
    return cells.current() if cells else None  # type: ignore[no-any-return]


class SharedMemory:
    """The base of a NumPy view. It keeps a field's memory alive, but not the field."""

    # Unlike a WeakSet, this can be listed while another thread adds to it.
    living: weakref.WeakValueDictionary[int, SharedMemory] = weakref.WeakValueDictionary()

    def __init__(self, field: _Array, memory: Any) -> None:
        self.field, self._memory = weakref.ref(field), memory
        self.__array_interface__ = memory.__array_interface__
        self.living[id(self)] = self


class _Array(_core.FieldBase):
    """What fields and ndarrays of scalars, vectors and matrices share."""

    name = ""
    grad: Any = None
    dual: Any = None
    _cell: int | None = None
    # The engine's tree that holds a sparse or quantised field.
    _tree: Any = None

    @property
    def _element(self) -> Any:
        return MatrixType(self.dtype, self.element_shape) if self.element_shape else self.dtype

    def _sibling(self) -> Self:
        """A new one of zeros, with the same type, shape and offset."""
        raise NotImplementedError

    def fill(self, val: Any) -> None:
        """Sets every element to a scalar, vector or matrix."""
        _core.fill(self, val)

    def _exported(self, array: Any, keep_dims: bool) -> Any:
        """An array or tensor of this one's exact shape, in the shape that `to_numpy` and its siblings give."""
        return array

    def to_numpy(self, dtype: Any = None, keep_dims: bool = False) -> Any:
        """A copy as a NumPy array, whose last axes are the components. `np.asarray(field)` gives a view instead."""
        return self._exported(self._values(dtype), keep_dims)

    def _values(self, dtype: Any = None) -> Any:
        """A copy as a NumPy array of shape `shape + element_shape`."""
        import numpy as np

        array = np.empty(self.shape + self.element_shape, self.dtype.numpy_name)
        self._download(array)
        return array if dtype is None else array.astype(getattr(dtype, "numpy_name", dtype), copy=False)

    def from_numpy(self, arr: Any) -> None:
        """Copies from an array of the same shape, of any type and strides."""
        from ._interop import is_on_cuda, readable

        array = arr if is_on_cuda(arr) and self._is_on_cuda else readable(arr)
        if self.element_shape[1:] == (1,) and array.shape == self.shape + self.element_shape[:1]:
            array = array[..., None]
        elif len(self.element_shape) == 1 and array.shape == (*self.shape, *self.element_shape, 1):
            array = array[..., 0]
        self._upload(array)

    def _download(self, array: Any) -> None:
        _core.download(self, array)

    def _upload(self, array: Any) -> None:
        _core.upload(self, array)

    def _copy(self, target: Any, source: Any) -> None:
        _core.copy(target, source)

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        """A copy as a PyTorch tensor. `torch.from_dlpack(field)` gives a view instead."""
        import torch  # type: ignore[import-not-found, unused-ignore]

        device = torch.device(device or "cpu")
        if device.type != "cuda" or not self._is_on_cuda:
            return torch.from_numpy(self.to_numpy(keep_dims=keep_dims)).to(device)
        dtype = getattr(torch, self.dtype.numpy_name)
        tensor = torch.empty(self.shape + self.element_shape, dtype=dtype, device="cuda:0")
        self._download(tensor)
        return self._exported(tensor.to(device), keep_dims)

    def from_torch(self, arr: Any) -> None:
        """Copies from a PyTorch tensor of the same shape."""
        self.from_numpy(arr)

    def to_paddle(self, place: Any = None, keep_dims: bool = False) -> Any:
        """A copy as a Paddle tensor."""
        import paddle

        return paddle.to_tensor(self.to_numpy(keep_dims=keep_dims), place=place)

    def from_paddle(self, arr: Any) -> None:
        """Copies from a Paddle tensor of the same shape."""
        self.from_numpy(arr)

    def copy_from(self, other: Any) -> None:
        """Copies from another field or ndarray of the same shape, converting the type."""
        if not isinstance(other, _Array):
            raise TypeError(f"cannot copy from a {type(other).__name__}: use from_numpy for arrays")
        if _derivatives.copy_if_recording(self, other):
            return
        if isinstance(self, _Component) or isinstance(other, _Component):
            self.from_numpy(other.to_numpy())
        else:
            (other if other._tree else self)._copy(self, other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        _core.sync()
        memory = None if copy else _core.host_memory(self)
        if memory is None and copy is False:
            raise ValueError("a field on a GPU cannot be viewed without a copy")
        return np.asarray(self._values() if memory is None else SharedMemory(self, memory), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        from ._interop import lend

        return lend(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        from ._interop import CPU, CUDA

        return CUDA if self._is_on_cuda else CPU

    @property
    def _is_on_cuda(self) -> bool:
        """Whether the elements are a strided array in CUDA memory."""
        return not self._tree and _core.is_on_cuda(self)

    def _lend(self, copy: bool, versioned: bool, component: tuple[int, ...] = ()) -> Any:
        return _core.lend(self._twin() if copy else self, component, versioned)

    def _twin(self) -> Self:
        """A dense copy of the values alone."""
        twin = self._sibling()
        twin.copy_from(self)
        return twin

    def __deepcopy__(self, memo: Any) -> Self:
        from copy import deepcopy

        from .ad import no_grad

        # A tape follows the values alone, and needs the twin's derivatives to do so.
        twin = self._sibling()
        no_grad(lambda: twin.__setstate__(deepcopy(self.__getstate__(), memo)))()
        twin.copy_from(self)
        return twin

    def __getstate__(self) -> Any:
        """The name, and the derivatives that are in use."""
        derivatives = {kind: vars(self).get(kind) for kind in ("grad", "dual")}
        return self.name, {kind: it for kind, it in derivatives.items() if it is not None and it._is_placed}

    def __setstate__(self, state: Any) -> None:
        self.name, derivatives = state
        for kind, derivative in derivatives.items():
            _derivatives.link(self, kind, derivative)

    def __iter__(self) -> NoReturn:
        raise NotImplementedError("Struct for is only available in Taichi scope: in Python, loop over to_numpy()")

    def __str__(self) -> str:
        return str(self.to_numpy()) if self._is_placed else repr(self)

    def __repr__(self) -> str:
        element = "x".join(map(str, self.element_shape))
        shape = f"shape={self.shape}" if self._is_placed else "not placed"
        kind = "field" if isinstance(self, Field) else "ndarray"
        return f"<ti.{kind} {self.dtype}{f'[{element}]' if element else ''}, {shape}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        if not self._is_placed:
            return None
        try:
            _ = self._address
        except TaichiRuntimeError as error:  # It was freed.
            return {"text/plain": f"{self!r}: {error}"}
        return self._picture()

    def _picture(self) -> Any:
        from .display import mimebundle

        return mimebundle(self)


class _Matrices(_core.FieldBase):
    @property
    def n(self) -> int:
        """The number of rows of each element."""
        return self.element_shape[0]

    @property
    def m(self) -> int:
        """The number of columns of each element, which is 1 for vectors."""
        return (*self.element_shape, 1)[1]

    @property
    def ndim(self) -> int:
        """1 for vectors and 2 for matrices."""
        return len(self.element_shape)


class Field(_Array):
    """A grid of scalars, vectors, matrices or structs that kernels can use by name. It is freed with its last
    reference. See `ti.field`."""

    _snode: SNode | None = None
    # The hidden fields of a sparse node, and the type of each component of a quantised field.
    _activity: Any = None
    _lengths: Any = None
    _quantised: Any = None
    grad = _derivatives.Derivative()
    dual = _derivatives.Derivative()

    @property
    def snode(self) -> SNode:
        """The leaf of the tree where this field is placed."""
        if self._snode is None:
            self._snode = _snode.leaf_for(self.shape, self._order)
        self._snode._owner = weakref.ref(self)
        return self._snode

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels above this field."""
        return self.snode.parent(n)

    @property
    def _least(self) -> tuple[int, ...]:
        return tuple(self._offset)

    def _leaves(self) -> Iterator[Field]:
        """The fields that have memory of their own."""
        yield self

    def _sibling(self) -> Self:
        return _restore(self._element, self.shape, self._offset, self._order)  # type: ignore[no-any-return]

    def __reduce__(self) -> Any:
        layout = self._element, self.shape, self._offset, self._order
        return _restore, (*layout, self._values()), self.__getstate__()


class ScalarField(Field):
    """A field of scalars."""


class MatrixField(Field, _Matrices):
    """A field of vectors or matrices."""

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> Any:  # type: ignore[override]
        """A copy as a NumPy array, whose last axes are the components. A column has one, or two with `keep_dims`."""
        return super().to_numpy(dtype, keep_dims)

    def _exported(self, array: Any, keep_dims: bool) -> Any:
        if self.ndim == 1:
            return array[..., None] if keep_dims else array
        return array[..., 0] if self.m == 1 and not keep_dims else array

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One component of every element, as a field that shares this one's memory."""
        row, column = (*indices, 0)[:2]
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"the elements have shape {self.element_shape}, and no component {indices}")
        component = _Component(self, row * self.m + column)
        component._whole, component._index = self, (..., *(row, column)[: self.ndim])
        return component


class _Component(ScalarField):
    _whole: MatrixField
    _index: tuple[Any, ...]
    _components = ((),)

    @property
    def _activity(self) -> Any:  # type: ignore[override]
        return self._whole._activity

    # Its cells may be scattered, or sparse, so kernels move them.
    def _download(self, array: Any) -> None:
        from ._tree_fields import _download

        if self._activity is not None:
            array[...] = 0
        _download(self, array)

    def _upload(self, array: Any) -> None:
        from ._tree_fields import _upload

        if array.shape != self.shape:
            raise ValueError(f"the shapes differ: the field's is {self.shape}, and the other's {array.shape}")
        _upload(self, array)

    def fill(self, val: Any) -> None:
        from ._tree_fields import _fill

        _fill(self, val)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._whole.__array__(dtype, copy)[self._index]

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        return self._whole.to_torch(device, keep_dims=self._whole.ndim == 2)[self._index].clone()

    @property
    def _is_on_cuda(self) -> bool:
        return self._whole._is_on_cuda

    def _lend(self, copy: bool, versioned: bool, component: tuple[int, ...] = ()) -> Any:
        return self._whole._lend(copy, versioned, self._index[1:])

    def __reduce__(self) -> Any:
        return MatrixField.get_scalar_field, (self._whole, *self._index[1:])


class StructField(Field):
    """A field of structs. Each member is a field of its own, and an attribute of this one."""

    field_dict: dict[str, Field]
    # Copied as it is pickled, member by member.
    __deepcopy__ = None  # type: ignore[assignment]

    @property
    def keys(self) -> list[str]:
        """The names of the members."""
        return list(self.field_dict)

    def get_member_field(self, key: str) -> Field:
        """The field of one member."""
        return self.field_dict[key]

    @property
    def _is_on_cuda(self) -> bool:
        return False

    def _leaves(self) -> Iterator[Field]:
        for member in self.field_dict.values():
            yield from member._leaves()

    def fill(self, val: Any) -> None:
        """Sets every element to a struct, or every member to a number."""
        for key, member in self.field_dict.items():
            member.fill(val[key] if isinstance(val, _core.Struct | dict) else val)

    def to_numpy(self, dtype: Any = None, keep_dims: bool = False) -> Any:
        """A dict with a NumPy array for each member."""
        return {key: member.to_numpy(dtype=dtype, keep_dims=keep_dims) for key, member in self.field_dict.items()}

    def from_numpy(self, arr: Any) -> None:
        """Copies from a dict with an array for each member, or from a structured array."""
        for member, array in [(member, arr[key]) for key, member in self.field_dict.items()]:
            member.from_numpy(array)

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        """A dict with a PyTorch tensor for each member."""
        return {key: member.to_torch(device, keep_dims) for key, member in self.field_dict.items()}

    def to_paddle(self, place: Any = None, keep_dims: bool = False) -> Any:
        """A dict with a Paddle tensor for each member."""
        return {key: member.to_paddle(place, keep_dims) for key, member in self.field_dict.items()}

    def copy_from(self, other: Any) -> None:
        """Copies from another struct field with the same members and shape."""
        if not isinstance(other, StructField) or set(other.field_dict) != set(self.field_dict):
            raise TypeError("a struct field can only be copied from one with the same members")
        for key, member in self.field_dict.items():
            member.copy_from(other.field_dict[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a struct field is not one array: use one of its members")

    def __reduce__(self) -> Any:
        return _join, (self._element, self.field_dict)

    def __repr__(self) -> str:
        return f"<ti.field {self.dtype}, {f'shape={self.shape}' if self._is_placed else 'not placed'}>"


class Ndarray(_Array):
    """An array that kernels take as an argument. It is contiguous, and one kernel serves all its shapes."""

    # Stored, since it is read more often than a field's.
    shape: tuple[int, ...] = ()

    @classmethod
    def _zeros(cls, element: Any, shape: int | Sequence[int]) -> Self:
        extents = _snode.extents(shape, "ndarray")
        made = super().__new__(cls, element, ndarray=True)
        made._cell, made.shape = _current_cell(), tuple(extents)
        made._place(extents, [0] * len(extents), range(len(extents)), True)
        made._allocate()
        _derivatives.primals.add(made)
        return made

    @property
    def element_type(self) -> Any:
        """The scalar, vector or matrix type of the elements."""
        return self._element

    def _sibling(self) -> Self:
        return self._zeros(self._element, self.shape)

    def __reduce__(self) -> Any:
        return _restore_ndarray, (self._element, self.shape, self.to_numpy()), self.__getstate__()


class ScalarNdarray(Ndarray):
    """An ndarray of scalars."""

    def __new__(cls, dtype: Any, arr_shape: int | Sequence[int]) -> Self:
        return cls._zeros(_core.DataType.resolve(dtype), arr_shape)


class VectorNdarray(Ndarray, _Matrices):
    """An ndarray of vectors."""

    def __new__(cls, n: int, dtype: Any, shape: int | Sequence[int]) -> Self:
        return cls._zeros(MatrixType(dtype, (n,)), shape)


class MatrixNdarray(Ndarray, _Matrices):
    """An ndarray of matrices."""

    def __new__(cls, n: int, m: int, dtype: Any, shape: int | Sequence[int]) -> Self:
        return cls._zeros(MatrixType(dtype, (n, m)), shape)


def _join(dtype: Any, members: dict[str, Field]) -> StructField:
    made = StructField(dtype, list(members.values()))
    made.field_dict = members
    vars(made).update({key: member for key, member in members.items() if not hasattr(StructField, key)})
    return made


def _unplaced(dtype: Any, name: str = "") -> Field:
    made: Field
    if isinstance(dtype, _core.StructType):
        members = {key: _unplaced(member, f"{name}.{key}" if name else "") for key, member in dtype.members.items()}
        made = _join(dtype, members)
    else:
        made = MatrixField(dtype) if isinstance(dtype, MatrixType) else ScalarField(dtype)
        _derivatives.primals.add(made)
    made._cell = _current_cell()
    if name:
        vars(made).setdefault("name", name)
    return made


def _restore(element: Any, shape: Any, offset: Any, order: Any, values: Any = None) -> Any:
    made = _unplaced(element)
    _snode.attach(made, shape, offset, order)
    if values is not None:
        made.from_numpy(values)
    return made


def _restore_ndarray(element: Any, shape: Any, values: Any) -> Any:
    made = ndarray(element, shape)
    made.from_numpy(values)
    return made


def _is_quantised(dtype: Any) -> bool:
    return isinstance(dtype, list | tuple) or type(dtype).__name__ == "QuantType"


def _axis_order(order: str, count: int) -> list[int]:
    axes = [ord(letter) - ord("i") for letter in order]
    if len(axes) != count:
        raise TaichiCompilationError(f"The dimensionality of shape and order must be the same ({count} != {len(axes)})")
    if len(set(axes)) != count:
        raise TaichiCompilationError("The axes in order must be different")
    if not all(0 <= axis < count for axis in axes):
        raise TaichiCompilationError(f"Invalid axis in order {order!r}")
    return axes


def field(
    dtype: Any,
    shape: int | Sequence[int] | None = None,
    order: str | None = None,
    name: str = "",
    offset: int | Sequence[int] | None = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Any = None,
) -> Any:
    """A field of zeros, whose elements are of a scalar, vector, matrix or struct type.

    `shape=()` holds one element, `x[None]`. Without a shape, place the field in a tree before it is used. `offset` is
    the least index, and `order="ji"` makes `i` the axis that is fastest in memory.
    """
    if _is_quantised(dtype):
        return types.quant.field(dtype, (), shape, name=name, offset=offset)
    made = _unplaced(dtype, name)
    kinds = ["grad"] * bool(needs_grad) + ["dual"] * bool(needs_dual)
    if kinds:
        _derivatives.require_floats(made)
    if shape is None:
        for option, value in (("offset", offset), ("order", order)):
            if value is not None:
                raise TaichiSyntaxError(f"shape cannot be None when {option} is set")
        return made
    extents = _snode.extents(shape, "field")
    _snode.attach(made, extents, offset, range(len(extents)) if order is None else _axis_order(order, len(extents)))
    for leaf in made._leaves():
        leaf._allocate()
        for kind in kinds:
            _derivatives.place(leaf, kind)
    return made


def ndarray(dtype: Any, shape: int | Sequence[int], needs_grad: bool = False, needs_dual: bool = False) -> Any:
    """An array of zeros, to be passed to parameters annotated with `ti.types.ndarray()`."""
    if isinstance(dtype, StructType):
        raise TaichiRuntimeError("an ndarray cannot hold structs: use a struct field")
    kind = (VectorNdarray, MatrixNdarray)[dtype.ndim - 1] if isinstance(dtype, MatrixType) else ScalarNdarray
    made = kind._zeros(dtype, shape)
    for name in ["grad"] * bool(needs_grad) + ["dual"] * bool(needs_dual):
        if not is_real(made.dtype):
            raise TaichiRuntimeError(f"{made.dtype} is not supported for ndarray with `needs_{name}=True`.")
        _derivatives.link(made, name, ndarray(dtype, shape))
    return made


def _matrix_field(n: int, m: int, dtype: Any, *args: Any, ndim: int = 2, **options: Any) -> Any:
    """A field of `n` x `m` matrices. The other arguments are those of `ti.field`."""
    if _is_quantised(dtype):
        return types.quant.field(dtype, (n, m)[:ndim], *args, **options)
    return field(MatrixType(dtype, (n, m)[:ndim]), *args, **options)


def _vector_field(n: int, dtype: Any, *args: Any, **options: Any) -> Any:
    """A field of vectors with `n` components. The other arguments are those of `ti.field`."""
    return _matrix_field(n, 1, dtype, *args, ndim=1, **options)


def _struct_field(members: dict[str, Any], methods: dict[str, Any] | None = None, *args: Any, **options: Any) -> Any:
    """A field of structs with these members. The other arguments are those of `ti.field`."""
    return field(StructType("struct", members, methods or {}), *args, **options)


def _matrix_ndarray(n: int, m: int, dtype: Any, shape: Any, **options: Any) -> Any:
    """An ndarray of `n` x `m` matrices."""
    return ndarray(MatrixType(dtype, (n, m)), shape, **options)


def _vector_ndarray(n: int, dtype: Any, shape: Any, **options: Any) -> Any:
    """An ndarray of vectors with `n` components."""
    return ndarray(MatrixType(dtype, (n,)), shape, **options)


for _class, _makers in {
    _core.Matrix: {"field": staticmethod(_matrix_field), "ndarray": staticmethod(_matrix_ndarray)},
    _core.Vector: {"field": staticmethod(_vector_field), "ndarray": staticmethod(_vector_ndarray)},
    _core.Struct: {"field": staticmethod(_struct_field)},
    MatrixType: {"field": field, "ndarray": ndarray},
}.items():
    for _name, _maker in _makers.items():  # type: ignore[attr-defined]
        setattr(_class, _name, _maker)
