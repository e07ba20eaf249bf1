"""Turns the fields that a canvas or a scene is given into shapes for the renderer."""

from typing import Any

import numpy as np

from .. import _core
from .._arrays import numbers, triple

GREY = (0.5, 0.5, 0.5)
EVERYTHING = slice(None)


def part(offset: int, count: int | None) -> slice:
    if offset < 0 or (count or 0) < 0:
        raise ValueError(f"offsets and counts cannot be negative, got {offset} and {count}")
    return slice(offset, None if count is None else offset + count)


def shapes(
    corners: int,
    vertices: Any,
    indices: Any,
    color: Any,
    per_vertex_color: Any,
    radius: float = 0,
    per_vertex_radius: Any = None,
    vertex_part: slice = EVERYTHING,
    index_part: slice = EVERYTHING,
) -> _core.Shapes:
    positions = numbers(vertices)
    if positions.ndim != 2:
        raise ValueError(f"vertices must be a list of vectors, got shape {positions.shape}")
    colors = np.array([triple(color)]) if per_vertex_color is None else numbers(per_vertex_color)[vertex_part]
    if colors.ndim != 2:
        raise ValueError(f"per_vertex_color must be a list of 3- or 4-vectors, got shape {colors.shape}")
    radii = np.array([float(radius)]) if per_vertex_radius is None else numbers(per_vertex_radius)[vertex_part]
    order = None if indices is None else numbers(indices).ravel()[index_part]
    return _core.Shapes(corners, [positions[vertex_part]], colors, radii, order)
