"""Colours, controls and arrows as both kinds of window take them."""

from typing import Any

import numpy as np

from .._arrays import Array
from .output import Control


def rgb_to_hex(c: Any) -> Any:
    """Packs red, green and blue from 0 to 1, each a number or an array, as 0xRRGGBB."""
    red, green, blue = (np.clip(np.multiply(c[k], 255), 0, 255).astype(np.int32) for k in range(3))
    packed = red << 16 | green << 8 | blue
    return packed if packed.ndim else int(packed)


def hex_to_rgb(color: Any) -> tuple[Any, Any, Any]:
    """Unpacks 0xRRGGBB as red, green and blue from 0 to 1."""
    return (color >> 16 & 255) / 255, (color >> 8 & 255) / 255, (color & 255) / 255


def nearest_hex(color: Any) -> int:
    """Like `rgb_to_hex` for one colour, but rounds as the renderer does."""
    return sum(round(255 * min(1.0, max(0.0, float(color[k])))) << 16 - 8 * k for k in range(3))


def slider(id: str, label: str, value: float, minimum: float, maximum: float, step: float | None) -> Control:
    # Numbers travel as text, since JSON has no NaN.
    numbers = {"value": value, "min": minimum, "max": maximum, "step": step or "any"}
    readout = str(value) if isinstance(value, int) else f"{value:.4g}"
    return {"id": id, "kind": "slider", "label": label, "readout": readout} | {k: str(v) for k, v in numbers.items()}


def arrow_vertices(tails: Array, vectors: Array, tip_scale: float, angle: float) -> Array:
    """The ends of three lines for each arrow: its shaft, and two barbs at `angle` degrees to it."""
    tail, shaft = tails @ [1, 1j], vectors @ [1, 1j]
    tip, barb = tail + shaft, tip_scale * np.exp(1j * np.radians(angle))
    ends = np.stack([tail, tip, tip, tip - shaft * barb, tip, tip - shaft * barb.conjugate()], axis=-1)
    return ends.view(np.float64).reshape(-1, 2)


def flow_vertices(field: Array, spacing: int, longest: float, angle: float) -> Array:
    """Arrows for every `spacing`th cell of a grid of 2-vectors that covers the unit square."""
    if field.ndim != 3 or field.shape[2] != 2 or spacing < 1:
        raise ValueError(
            f"vector_field takes a grid of 2-vectors and a positive spacing, got {field.shape} and {spacing}"
        )
    vectors = field[::spacing, ::spacing]
    lengths = np.hypot(vectors[..., 0], vectors[..., 1])
    scale = longest / (float(lengths.max(initial=0, where=np.isfinite(lengths))) or 1)
    tails = np.stack(
        np.meshgrid(*[(np.arange(0, n, spacing) + 0.5) / n for n in field.shape[:2]], indexing="ij"), axis=-1
    )
    return arrow_vertices(tails, vectors * scale, 0.2, angle)
