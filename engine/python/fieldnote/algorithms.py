"""Sorting and prefix sums, in place, on one-dimensional fields and ndarrays."""

from typing import Any

import numpy as np

import fieldnote as ti

from ._derivatives import refuse_if_recording
from .exceptions import TaichiRuntimeError, TaichiTypeError

__all__ = ["PrefixSumExecutor", "parallel_sort"]

# One thread sums this many elements in order.
_RUN = 64


def _length(array: Any, name: str, of_scalars: bool = True) -> int:
    if not isinstance(array, ti.Field | ti.Ndarray) or len(array.shape) != 1:
        raise TaichiTypeError(f"{name} must be a field or an ndarray with one axis")
    if of_scalars and not isinstance(array, ti.ScalarField | ti.ScalarNdarray):
        raise TaichiTypeError(f"{name} must hold scalars")
    return array.shape[0]


class _Line:
    """Kernels on one array, which count its elements from zero whatever its offset."""

    def __init__(self, array: Any) -> None:
        self.array, self.first, self.length = array, array._offset[0], array.shape[0]

    @ti.kernel
    def copy_to(self, keys: ti.types.ndarray(), order: ti.types.ndarray()) -> None:
        for at in keys:
            keys[at], order[at] = self.array[self.first + at], at

    @ti.kernel
    def gather(self, source: ti.template(), order: ti.types.ndarray()) -> None:
        for at in order:
            self.array[self.first + at] = source.array[self.first + order[at]]

    @ti.kernel
    def sum_runs(self, totals: ti.types.ndarray()) -> None:
        for run in totals:
            total = ti.cast(0, self.array.dtype)
            for step in range(ti.min(_RUN, self.length - run * _RUN)):
                at = self.first + run * _RUN + step
                total += self.array[at]
                self.array[at] = total
            totals[run] = total

    @ti.kernel
    def carry(self, totals: ti.types.ndarray()) -> None:
        for run, step in ti.ndrange((1, totals.shape[0]), _RUN):
            if run * _RUN + step < self.length:
                at = self.first + run * _RUN + step
                self.array[at] = self.array[at] + totals[run - 1]


@ti.kernel
def _exchange(keys: ti.types.ndarray(), order: ti.types.ndarray(), mask: ti.i32) -> None:
    """One layer of a bitonic network whose comparisons all point one way, so that it needs no padding."""
    for low in keys:
        high = low ^ mask
        if low < high < keys.shape[0]:
            a, b, i, j = keys[low], keys[high], order[low], order[high]
            a_is_nan, b_is_nan = a != a, b != b  # noqa: PLR0124
            is_tie = a == b or (a_is_nan and b_is_nan)
            if (j < i) if is_tie else (b < a or a_is_nan):
                keys[low], keys[high], order[low], order[high] = b, a, j, i


def _sorting_order(keys: Any) -> Any:
    if ti.cfg.arch is ti.cpu:
        return np.argsort(np.asarray(keys), kind="stable")
    scratch, order = ti.ndarray(keys.dtype, keys.shape), ti.ndarray(ti.i32, keys.shape)
    _Line(keys).copy_to(scratch, order)
    for level in range((keys.shape[0] - 1).bit_length()):
        for mask in [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]:
            _exchange(scratch, order, mask)
    return order


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sorts `keys` upwards, NaN last, and moves `values` with them. Equal keys keep their order."""
    length = _length(keys, "keys")
    if values is not None and _length(values, "values", of_scalars=False) != length:
        raise TaichiRuntimeError(f"there are {length} keys, but {values.shape[0]} values")
    if any(ti.types.is_real(leaf.dtype) for it in (keys, values) if it is not None for leaf in it._leaves()):
        refuse_if_recording("parallel_sort of floats")
    if values is None and ti.cfg.arch is ti.cpu:
        return keys.from_numpy(np.sort(np.asarray(keys)))  # type: ignore[no-any-return]
    order = _sorting_order(keys)
    # Both are copied before either is written, since the keys may be a member of the values.
    pairs = [(array, array._twin()) for array in (keys, values) if array is not None]
    for array, before in pairs:
        _Line(array).gather(_Line(before), order)


class PrefixSumExecutor:
    """Computes inclusive prefix sums of arrays of one length, and keeps the scratch memory between runs."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._totals: dict[tuple[Any, int], Any] = {}

    def run(self, input_arr: Any) -> None:
        """Replaces each element with the sum of itself and all before it. Integers wrap."""
        if _length(input_arr, "the array") != self._length:
            raise TaichiRuntimeError(f"this executor is for {self._length} elements, not {input_arr.shape[0]}")
        self._scan(input_arr)

    def _scan(self, array: Any) -> None:
        line, key = _Line(array), (array.dtype, -(-array.shape[0] // _RUN))
        if key not in self._totals:
            self._totals[key] = ti.ndarray(*key)
        totals = self._totals[key]
        line.sum_runs(totals)
        if totals.shape[0] > 1:
            self._scan(totals)
            line.carry(totals)
