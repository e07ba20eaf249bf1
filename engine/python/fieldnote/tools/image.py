"""Images. The first index runs right and the second up, as in windows."""

import os
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, from_rows, numbers
from ..display import publish

_MOST_PIXELS = 1 << 28


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Saves a grey, RGB or RGBA image as a .png, .jpg or .bmp. Floats run from 0 to 1, unsigned integers to their limit."""
    encoded = _core.encode_image(numbers(img), os.path.splitext(filename)[1][1:])
    with open(filename, "wb") as file:
        file.write(encoded)


def imread(filename: str | os.PathLike[str], channels: int = 0) -> Array:
    """Reads a PNG, JPEG or BMP as bytes of shape (width, height, channels). With 0, the file decides the channels."""
    try:
        with open(filename, "rb", buffering=0) as file:
            data, shape = _core.decode_image(file.read(), channels)
    except ValueError as error:
        raise ValueError(f"cannot read {os.fspath(filename)} as an image: {error}") from None
    return from_rows(data, np.uint8, *shape).copy(order="K")


def imresize(img: Any, w: int, h: int | None = None) -> Array:
    """Returns the image at `w` by `h` pixels, or `w` by `w`, by repeating or dropping pixels."""
    image, h = numbers(img), w if h is None else h
    if image.ndim < 2 or not image.size or min(w, h) < 1:
        raise ValueError(f"cannot resize an image of shape {image.shape} to {w} x {h}")
    if w * h > _MOST_PIXELS:
        raise ValueError(f"an image has at most {_MOST_PIXELS} pixels, got {w} x {h}")
    return image.take(np.arange(w) * image.shape[0] // w, axis=0).take(np.arange(h) * image.shape[1] // h, axis=1)


def imshow(img: Any, title: str = "imshow") -> None:
    """Shows an image in the cell's output, pixel for pixel. `fieldnote.show` adds axes and a colour map."""
    image = numbers(img)
    publish(
        {"image/png": _core.encode_image(image, "png"), "text/plain": f"{title}, {image.shape[0]} × {image.shape[1]}"}
    )
