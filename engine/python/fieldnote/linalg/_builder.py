"""Collects the entries of a sparse matrix in kernels."""

from typing import Any, NoReturn

import numpy as np

import fieldnote as ti

from ..exceptions import TaichiRuntimeError, TaichiRuntimeTypeError, TaichiSyntaxError
from ._matrix import SparseMatrix, check_storage_format, float_type, from_triplets

_USAGE = "a sparse matrix builder only takes `builder[i, j] += value` and `-= value`, in a kernel"
_MAX_TRIPLETS = 2**31 - 1


class SparseMatrixBuilder:
    """Room for `max_num_triplets` additions to a matrix, which kernels make with `builder[i, j] += value`."""

    def __init__(
        self,
        num_rows: int,
        num_cols: int | None = None,
        max_num_triplets: int = 0,
        dtype: Any = ti.f32,
        storage_format: str = "col_major",
    ) -> None:
        check_storage_format(storage_format)
        if not 0 <= max_num_triplets <= _MAX_TRIPLETS:
            raise ValueError(f"max_num_triplets must be from 0 to {_MAX_TRIPLETS}, not {max_num_triplets}")
        self.num_rows, self.num_cols = num_rows, num_rows if num_cols is None else num_cols
        self.dtype, self._capacity = float_type(dtype), int(max_num_triplets)
        self._count = ti.field(ti.u32, ())
        self._places = ti.Vector.ndarray(2, ti.i32, max(1, self._capacity))
        self._values = ti.ndarray(self.dtype, max(1, self._capacity))

    def _update_item(self, key: Any, operator: str, value: Any) -> None:
        if operator not in ("+", "-") or len(key) != 2:
            raise TaichiSyntaxError(_USAGE)
        self._append(key[0], key[1], value if operator == "+" else -ti.cast(value, self.dtype))

    @ti.func
    def _append(self, row: ti.i32, column: ti.i32, value: Any) -> None:
        slot = ti.atomic_add(self._count[None], ti.u32(1))
        if slot < ti.u32(self._capacity):
            self._places[slot] = [row, column]
            self._values[slot] = ti.cast(value, self.dtype)

    def __getitem__(self, key: Any) -> NoReturn:
        raise TaichiSyntaxError(_USAGE)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TaichiSyntaxError(_USAGE)

    def _triplets(self, count: int) -> tuple[Any, Any, Any]:
        rows, columns = np.asarray(self._places)[:count].T
        return rows, columns, np.asarray(self._values)[:count]

    def print_triplets(self) -> None:
        """Prints the additions made since the last `build`."""
        count = self._count[None]
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={count} (max={self._capacity})")
        for row, column, value in zip(*self._triplets(min(count, self._capacity))):
            print(f"[{row}, {column}] = {value}")

    def build(self, dtype: Any = None, _format: str = "CSR") -> SparseMatrix:
        """The sum of the additions, in the builder's type unless another is given. The builder is then empty."""
        count, dtype = self._count[None], self.dtype if dtype is None else float_type(dtype)
        self._count[None] = 0
        if count > self._capacity:
            raise TaichiRuntimeError(
                f"kernels added {count} triplets to a builder with max_num_triplets={self._capacity}: make a larger one"
            )
        return SparseMatrix._of(from_triplets((self.num_rows, self.num_cols), *self._triplets(count), dtype))


class sparse_matrix_builder:
    """Annotates a parameter that takes a `ti.linalg.SparseMatrixBuilder`."""

    _passing = "template"

    def _receive(self, value: Any, name: str) -> Any:
        if not isinstance(value, SparseMatrixBuilder):
            raise TaichiRuntimeTypeError("argument `" + name + "` must be a ti.linalg.SparseMatrixBuilder")
        return value
