"""Sparse matrices. They live on the host, as SciPy's compressed rows, whatever the back end."""

from __future__ import annotations

import numbers
import operator
import os
from typing import Any

import numpy as np

from .._core import DataType, FieldBase, f32, f64
from .._derivatives import refuse_if_recording
from .._fields import Ndarray, ndarray
from .._interop import readable
from ..exceptions import TaichiRuntimeError, TaichiTypeError


def scipy() -> Any:
    """SciPy, which takes longer to import than all of fieldnote."""
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError("sparse matrices need SciPy: pip install 'fieldnote[solvers]'") from error
    return scipy


def float_type(dtype: Any) -> Any:
    resolved = DataType.resolve(dtype)
    if resolved not in (f32, f64):
        raise TaichiTypeError(f"the type must be ti.f32 or ti.f64, not {resolved}")
    return resolved


def check_storage_format(name: str) -> None:
    if name not in ("col_major", "row_major"):
        raise ValueError(f"storage_format must be 'col_major' or 'row_major', not {name!r}")


def vector(source: Any, length: int, name: str) -> Any:
    """A field, an ndarray or any array as a flat NumPy array of this length."""
    if isinstance(source, FieldBase):
        refuse_if_recording("a sparse product or solve")
    values = readable(source)
    if values.size != length:
        raise TaichiRuntimeError(f"Dimension mismatch: {name} has shape {values.shape}, and needs {length} numbers")
    return values.reshape(-1)


def shaped_like(source: Any, values: Any, dtype: Any) -> Any:
    """A result as Taichi gives it: an ndarray for an ndarray, and otherwise a NumPy array."""
    if not isinstance(source, Ndarray):
        return values.astype(dtype.numpy_name, copy=False)
    result = ndarray(dtype, len(values))
    result.from_numpy(values)
    return result


def from_triplets(shape: tuple[int, int], rows: Any, columns: Any, values: Any, dtype: Any) -> Any:
    """Compressed rows with the sum of the values at each place."""
    is_inside = (0 <= rows) & (rows < shape[0]) & (0 <= columns) & (columns < shape[1])
    if not is_inside.all():
        at = is_inside.argmin()
        raise IndexError(f"entry ({rows[at]:.0f}, {columns[at]:.0f}) is outside a sparse matrix of shape {shape}")
    # Summed in double precision, the order in which threads added the values hardly shows.
    triplets = values.astype(np.float64), (rows.astype(np.int32), columns.astype(np.int32))
    return scipy().sparse.csr_array(triplets, shape=shape).astype(dtype.numpy_name, copy=False)


class SparseMatrix:
    """An `n` x `m` matrix that stores only some entries. `*` works entry by entry, and `@` is the matrix product."""

    # Without this, a NumPy scalar on the left of `*` would take the matrix for a sequence.
    __array_ufunc__ = None

    def __init__(self, n: int, m: int | None = None, *, dtype: Any = f32, storage_format: str = "col_major") -> None:
        check_storage_format(storage_format)
        self._rows = scipy().sparse.csr_array((n, n if m is None else m), dtype=float_type(dtype).numpy_name)

    @classmethod
    def _of(cls, rows: Any) -> SparseMatrix:
        made = cls.__new__(cls)
        made._rows = rows
        return made

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: Any = None) -> SparseMatrix:
        """A copy of a `scipy.sparse` matrix or a dense array. Its type is `ti.f32` only if the source's is."""
        rows = scipy().sparse.csr_array(matrix)
        if rows.ndim != 2 or rows.dtype.kind not in "biuf":
            raise TaichiTypeError(f"a sparse matrix has two axes of real numbers, not {rows.ndim} of {rows.dtype}")
        default = f32 if rows.dtype == np.float32 else f64
        return cls._of(rows.astype(float_type(default if dtype is None else dtype).numpy_name))

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`."""
        return self._rows.copy()

    def to_numpy(self) -> Any:
        """A dense copy."""
        return self._rows.toarray()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.n, self.m

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self._rows.shape[0])

    @property
    def m(self) -> int:
        """The number of columns."""
        return int(self._rows.shape[1])

    @property
    def dtype(self) -> Any:
        """The type of the entries."""
        return f32 if self._rows.dtype == np.float32 else f64

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replaces the entries with triplets of a row, a column and a value. Values at one place are summed."""
        triplets = readable(ndarray)
        if triplets.size % 3:
            raise TaichiRuntimeError(f"an array of shape {triplets.shape} does not hold whole triplets")
        rows, columns, values = triplets.reshape(-1, 3).T
        if (triplets.reshape(-1, 3)[:, :2] % 1 != 0).any():
            raise ValueError("the row and the column of each triplet must be whole numbers")
        self._rows = from_triplets(self.shape, rows, columns, values, self.dtype)

    def transpose(self) -> SparseMatrix:
        """A new matrix with rows and columns exchanged."""
        return self._of(self._rows.T.tocsr())

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """Writes the matrix in the Matrix Market format."""
        with open(filename, "wb") as file:
            scipy().io.mmwrite(file, self._rows, symmetry="general")

    def _entrywise(self, combine: Any, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented  # type: ignore[no-any-return]
        if other.shape != self.shape:
            raise TaichiRuntimeError(f"Dimension mismatch between sparse matrices {self.shape} and {other.shape}")
        return self._of(combine(self._rows, other._rows))

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        return self._entrywise(operator.add, other)

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self._entrywise(operator.sub, other)

    def __mul__(self, other: SparseMatrix | float) -> SparseMatrix:
        if isinstance(other, numbers.Real):
            return self._of(self._rows * float(other))
        return self._entrywise(operator.mul, other)

    __rmul__ = __mul__

    def __neg__(self) -> SparseMatrix:
        return self * -1

    def __iadd__(self, other: SparseMatrix) -> SparseMatrix:
        self._rows = (self + other)._rows
        return self

    def __isub__(self, other: SparseMatrix) -> SparseMatrix:
        self._rows = (self - other)._rows
        return self

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, SparseMatrix):
            return shaped_like(other, self._rows @ vector(other, self.m, "the vector"), self.dtype)
        if self.m != other.n:
            raise TaichiRuntimeError(f"Dimension mismatch between sparse matrices {self.shape} and {other.shape}")
        return self._of(self._rows @ other._rows)

    def _place(self, key: tuple[int, int]) -> tuple[int, int]:
        row, column = map(operator.index, key)
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"entry ({row}, {column}) is outside a sparse matrix of shape {self.shape}")
        return row, column

    def __getitem__(self, key: tuple[int, int]) -> float:
        return float(self._rows[self._place(key)])

    def __setitem__(self, key: tuple[int, int], value: float) -> None:
        import warnings

        with warnings.catch_warnings(action="ignore", category=scipy().sparse.SparseEfficiencyWarning):
            self._rows[self._place(key)] = value

    def __str__(self) -> str:
        return str(self.to_numpy()) if self.n * self.m <= 1000 else repr(self)

    def __repr__(self) -> str:
        return f"<ti.linalg.SparseMatrix {self.dtype}, shape={self.shape}, {self._rows.nnz} entries>"
