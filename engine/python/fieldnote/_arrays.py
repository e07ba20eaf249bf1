"""What the drawing code needs of a field, an ndarray or any other array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
ColorMap = str | Callable[[Array], ArrayLike]


def numbers(source: Any) -> Array:
    """Returns `source` as a NumPy array that the renderer can read, without a copy where it lives on the host."""
    array = np.asarray(source)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"expected a field or an array of real numbers, got {type(source).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def color_table(cmap: ColorMap) -> str | list[list[int]]:
    """Passes a name on, and samples a function from 0..1 to colours, such as a Matplotlib colormap."""
    if isinstance(cmap, str):
        return cmap
    if not callable(cmap):
        raise TypeError(f"cmap must be a name or a Matplotlib colormap, got {type(cmap).__name__}")
    table = np.full((256, 4), 255)
    table[:, :3] = np.rint(np.clip(np.asarray(cmap(np.linspace(0, 1, 256)))[:, :3], 0, 1) * 255)
    return list(table.tolist())


def from_rows(data: bytes, dtype: DTypeLike, *shape: int) -> Array:
    """Views rows of pixels, the top one first, with the first index running right and the second up."""
    return np.frombuffer(data, dtype).reshape(shape)[::-1].swapaxes(0, 1)


def triple(values: Any) -> tuple[float, float, float]:
    """The first three items of a tuple, an array or a vector."""
    return float(values[0]), float(values[1]), float(values[2])
