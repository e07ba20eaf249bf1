"""What the drawing code needs of a field, an ndarray or any other array."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core

Array = NDArray[Any]
ColorMap = str | Callable[[Array], ArrayLike]


def numbers(source: Any) -> Array:
    """Returns `source` as a NumPy array that the renderer can read, without a copy where it lives on the host."""
    array = np.asarray(source)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"expected a field or an array of real numbers, got {type(source).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


@dataclass(frozen=True)
class DeviceView:
    """A part of a large field on a GPU, which a plot shrinks there. It is indexed as an array is."""

    field: Any
    dtype: np.dtype[Any]
    axes: list[tuple[int, int]]
    """The length of each, and its stride in bytes."""
    offset: int = 0

    @staticmethod
    def of(source: Any) -> "DeviceView | None":
        layout = _core.device_layout(source)
        return layout and DeviceView(source, np.dtype(source.dtype.numpy_name), list(zip(*layout)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(length for length, _ in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, picks: tuple[Any, ...]) -> "DeviceView | Array":
        """Takes integers and slices, then an ellipsis."""
        offset, axes = self.offset, []
        for (length, stride), pick in zip(self.axes, picks[:-1]):
            chosen = range(length)[pick]
            offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
            axes += [(len(chosen), stride * chosen.step)] if isinstance(chosen, range) else []
        if not axes:  # One cell is shown as text.
            return numbers(self.field)[picks]
        return DeviceView(self.field, self.dtype, axes + self.axes[len(picks) - 1 :], offset)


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
