"""`copy_from` as a kernel, which has a derivative."""

import functools
from typing import Any

import fieldnote as ti


@ti.func
def _moved(cell, start: ti.template(), end: ti.template()):  # type: ignore[no-untyped-def, valid-type]
    return [cell[axis] - start[axis] + end[axis] for axis in ti.static(range(len(start)))]


@functools.cache
def _kernel(*are_fields: bool) -> Any:
    """The kernel for a target and a source, each of which is a field or an ndarray."""
    target_type, source_type = (ti.template() if is_field else ti.types.ndarray() for is_field in are_fields)

    @ti.kernel
    def copy(target: target_type, source: source_type, origins: ti.template(), walks_source: ti.template()) -> None:  # type: ignore[valid-type]
        if ti.static(walks_source):
            for cell in ti.grouped(source):
                target[_moved(cell, origins[1], origins[0])] = source[cell]  # type: ignore[index]
        else:
            for cell in ti.grouped(target):
                target[cell] = source[_moved(cell, origins[0], origins[1])]  # type: ignore[index]

    return copy


def copy_differentiably(target: Any, source: Any) -> None:
    """Copies between fields or ndarrays of one shape. A zero activates its cell too, since it has a derivative."""
    pair = target, source
    copy = _kernel(*(isinstance(array, ti.Field) for array in pair))
    origins = tuple(tuple(array._offset) for array in pair)
    is_target_sparse, is_source_sparse = (getattr(array, "_activity", None) is not None for array in pair)
    if is_target_sparse:
        copy(target, source, origins, True)
    # The target's cells get the zeros of the source's inactive ones.
    if is_source_sparse or not is_target_sparse:
        copy(target, source, origins, False)
