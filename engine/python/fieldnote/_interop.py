"""Arrays of other libraries, through DLPack."""

from typing import Any

import numpy as np


def as_numpy(array: Any) -> Any:
    """A NumPy view of an array of PyTorch, JAX or another library, which must be in this process's memory."""
    try:
        return np.from_dlpack(array.detach() if hasattr(array, "detach") else array)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"cannot use this {type(array).__name__} in place: move it to the CPU first") from error


def readable(array: Any) -> Any:
    """Anything array-like as an array that the engine can read, copied only if it must be."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a field holds real numbers, not {array.dtype}")
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))
