"""The types that annotate parameters and describe the elements of fields."""

# ruff: noqa: I001

from __future__ import annotations

from .. import _core
from .._core import DataType, MatrixType
from ._argpack import ArgPackType
from .primitive_types import (
    f16, f32, f64, float16, float32, float64, i8, i16, i32, i64, int8, int16, int32, int64, ref, u1, u8, u16, u32, u64,
    uint1, uint8, uint16, uint32, uint64,
)  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "DataType", "MatrixType", "StructType", "argpack", "f16", "f32", "f64", "float16", "float32", "float64", "i8",
    "i16", "i32", "i64", "int8", "int16", "int32", "int64", "is_integral", "is_real", "is_signed", "is_tensor",
    "matrix", "ndarray", "ref", "struct", "template", "u1", "u8", "u16", "u32", "u64", "uint1", "uint8", "uint16",
    "uint32", "uint64", "vector",
]  # fmt: skip


class StructType(_core.StructType):
    """A struct type. Calling it builds a value, in which members that are left out are zero."""

    def field(self, **options: Any) -> Any:
        """A field of such structs. The options are those of `ti.field`."""
        from .._fields import field

        return field(self, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in self.methods:
            raise AttributeError(f"{self.__name__} has no attribute {name!r}")
        method = self.methods[name]
        return method.__func__ if isinstance(method, staticmethod) else method

    def __deepcopy__(self, memo: Any) -> StructType:
        return self

    @property
    def _carrier(self) -> Any:
        from .._pickling import struct_carrier

        return struct_carrier(self)

    def __reduce__(self) -> Any:
        from .._pickling import reduce_struct

        is_dataclass = "__qualname__" in vars(self)
        return reduce_struct(self) if is_dataclass else (StructType, (self.__name__, self.members, self.methods))


class template:
    """Annotates a parameter that takes a field or any other Python value, and is compiled into the kernel.

    In a `ti.func` it also passes a variable by reference.
    """

    _passing = "template"

    def __init__(self, tensor: Any = None, dim: Any = None) -> None:
        pass


class _Unsized:
    """A vector or matrix type that leaves its size to the argument. An extent of zero stands for any."""

    def __init__(self, dtype: Any, *shape: int | None) -> None:
        self.dtype, self.shape = dtype, [extent or 0 for extent in shape]

    def __call__(self, *entries: Any) -> Any:
        raise TypeError(f"{self} has no size, so it serves only as the dtype of ti.types.ndarray")

    def __repr__(self) -> str:
        return f"ti.types.{('vector', 'matrix')[len(self.shape) - 1]}()"


def vector(n: int | None = None, dtype: Any = None) -> Any:
    """The type of vectors with `n` components. In `ti.types.ndarray`, leave `n` out to accept any."""
    return _Unsized(dtype, n) if n is None else MatrixType(float if dtype is None else dtype, (n,))


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> Any:
    """The type of matrices with `n` rows and `m` columns. In `ti.types.ndarray`, leave either out to accept any."""
    return _Unsized(dtype, n, m) if n is None or m is None else MatrixType(float if dtype is None else dtype, (n, m))


def struct(**members: Any) -> Any:
    """The type of structs with these members, as in `ti.types.struct(mass=ti.f32, pos=ti.math.vec3)`."""
    return StructType("struct", members, {})


def argpack(**members: Any) -> Any:
    """A group of arguments that a kernel takes as one. Unlike a struct, it may hold ndarrays."""
    return ArgPackType(**members)


def texture(num_dimensions: int) -> Any:
    """Annotates a parameter that takes a `ti.Texture` with this many axes."""
    from .._texture import TextureType

    return TextureType(num_dimensions)


def rw_texture(num_dimensions: int, lod: int = 0, fmt: Any = None) -> Any:
    """Annotates a parameter that takes a `ti.Texture` with this many axes and this format."""
    from .._texture import RWTextureType

    return RWTextureType(num_dimensions, lod, fmt)


def sparse_matrix_builder() -> Any:
    """Annotates a parameter that takes a `ti.linalg.SparseMatrixBuilder`."""
    from ..linalg import _builder

    return _builder.sparse_matrix_builder()


def ndarray(
    dtype: Any = None,
    ndim: int | None = None,
    element_dim: int | None = None,
    element_shape: tuple[int, ...] | None = None,
    needs_grad: bool | None = None,
    boundary: str = "unsafe",
) -> Any:
    """Annotates a parameter that takes a `ti.ndarray`, or an array of NumPy, PyTorch or another library.

    With a vector or matrix `dtype`, the last axes of a NumPy array are the components. With `boundary="clamp"`, an
    index out of range moves to the nearest element. `element_dim` and `element_shape` are older ways to say
    that the last axes are components.
    """
    shape = None
    if isinstance(dtype, _Unsized):
        dtype, shape = dtype.dtype, dtype.shape
    if element_dim is not None or element_shape is not None:
        if shape or isinstance(dtype, MatrixType):
            raise TypeError(f"the dtype {dtype} already has a shape: leave out element_dim and element_shape")
        shape = [0] * (element_dim or 0) if element_shape is None else list(element_shape)
        if len(shape) > 2 or element_dim not in (None, len(shape)):
            raise ValueError(f"element_dim={element_dim} and element_shape={element_shape} describe no element")
    if boundary not in ("unsafe", "clamp"):
        raise ValueError(f"boundary must be 'unsafe' or 'clamp', not {boundary!r}")
    return _core.ArrayType(dtype, shape, ndim, boundary == "clamp", needs_grad is False)


def _kind(dtype: Any) -> str:
    return str(dtype)[0] if isinstance(dtype, DataType) else ""


def is_integral(dtype: Any) -> bool:
    """Whether this is an integer type."""
    return _kind(dtype) in ("i", "u")


def is_signed(dtype: Any) -> bool:
    """Whether this is a signed integer type."""
    return _kind(dtype) == "i"


def is_real(dtype: Any) -> bool:
    """Whether this is a floating-point type."""
    return _kind(dtype) == "f"


def is_tensor(dtype: Any) -> bool:
    """Whether this is a vector or matrix type."""
    return isinstance(dtype, MatrixType)


# The import from `__future__` would hide the submodule of this name.
del annotations


def __getattr__(name: str) -> Any:
    from importlib import import_module

    from .._unsupported import lookup

    if name in ("annotations", "compound_types", "ndarray_type", "quant", "texture_type", "utils"):
        return import_module(f".{name}", __name__)
    return lookup(__name__, f"types.{name}")
