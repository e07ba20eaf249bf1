"""Fields as pictures: the snapshot that ends a cell, `show` and `animate`."""

import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, ColorMap, DeviceView, color_table, numbers
from .cells import running_shell

__all__ = ["animate", "mimebundle", "show"]

Size = int | tuple[int, int]
Bundle = dict[str, Any]

_AXIS_NAMES = "ijklmnopqrstuvwxyz"


def show(
    field: Any,
    *,
    cmap: ColorMap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    slice: Any = None,
    component: int | tuple[int, int] | None = None,
    size: Size | None = None,
    title: str | None = None,
    vectors: bool | None = None,
    file: str | os.PathLike[str] | None = None,
) -> None:
    """Draws a field or an array in the cell's output. Outside a notebook, prints the caption.

    Args:
        cmap: a colour map's name, such as "magma" or "RdBu_r", or a Matplotlib colormap.
        vmin, vmax: the ends of the colour range, or of the axes of a curve or scatter. By default, the data's.
        slice: the part to draw, as in `np.s_[:, 10, :]`. An integer picks along the last axis.
        component: draws one component of a vector or matrix field.
        size: the longer side of the plot in pixels, or its width and height.
        title: opens the caption.
        vectors: whether the last axis of a scalar field or array holds components. By default, a guess.
        file: also saves the picture there, as a PNG.
    """
    style = _Style(cmap, vmin, vmax, slice, component, size, title, vectors)
    _check_destination(file)
    publish(_snapshot(field, style), file)


def mimebundle(field: Any) -> Bundle:
    """Returns the default picture of a field and its caption, by MIME type."""
    return _snapshot(field, _Style())


def animate(
    step: Callable[[], object],
    field: Any,
    frames: int = 60,
    *,
    substeps: int = 1,
    fps: float = 30,
    cmap: ColorMap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    slice: Any = None,
    component: int | tuple[int, int] | None = None,
    size: Size | None = None,
    title: str | None = None,
    vectors: bool | None = None,
    file: str | os.PathLike[str] | None = None,
) -> None:
    """Records `frames` pictures of `field`, calling `step()` `substeps` times before each, and plays them in a loop.

    The result is an animated PNG, so it also plays in the saved notebook and in exported HTML. All frames share one
    range of values. `field` may be a function that returns what to draw. The other options are those of `show`.
    """
    for name, value in {"frames": operator.index(frames), "substeps": operator.index(substeps), "fps": fps}.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, got {value}")
    if not callable(step):
        raise TypeError(f"animate's first argument is a function to call, as in `lambda: step(dt)`, not {step!r}")
    if _is_struct(field):
        raise TypeError(f"animate draws one member of a struct field; choose from {', '.join(field.keys)}")
    style = _Style(cmap, vmin, vmax, slice, component, size, title, vectors)
    _check_destination(file)
    animation = None
    for _ in range(frames):
        for _ in range(substeps):
            step()
        cells = _Cells.of(field() if callable(field) else field, style)
        if text := cells.as_text():
            raise ValueError(f"there is no picture to animate of {text}")
        animation = animation or _core.Animation(cells.options(style, compact=True), frames)
        animation.record(cells.array, cells.element_axes)
    assert animation
    png, caption = animation.finish(fps)
    publish({"image/png": png, "text/plain": caption}, file)


@dataclass(frozen=True)
class _Style:
    cmap: ColorMap | None = None
    vmin: float | None = None
    vmax: float | None = None
    slice: Any = None
    component: int | tuple[int, int] | None = None
    size: Size | None = None
    title: str | None = None
    vectors: bool | None = None


@dataclass
class _Cells:
    """The part of a field that is drawn, with the words that describe it."""

    array: Array | DeviceView
    element_axes: int
    heading: list[str]
    numbering: list[tuple[str, int, int]]
    """The name, first index and step of each axis that is left."""

    @staticmethod
    def of(field: Any, style: _Style, name: str | None = None) -> "_Cells":
        array = DeviceView.of(field) or numbers(field)
        element_axes = _element_axes(field, array, style)
        split = array.ndim - element_axes
        shape, element = array.shape[:split], array.shape[split:]
        scalar = "u1" if array.dtype == bool else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
        kind = f"{['', 'vec', 'mat'][element_axes]}{'×'.join(map(str, element))} {scalar}".strip()
        extent = " × ".join(map(str, shape)) if split > 1 else f"shape {shape}"
        heading = [*filter(None, [name or style.title]), extent, kind]

        if isinstance(field, np.ndarray) and np.ma.is_masked(field):
            array = np.where(np.ma.getmask(field), np.nan, numbers(field))

        picks = _picks(style.slice, split)
        first = getattr(field, "_offset", ())
        numbering, where = [], []
        for axis, (length, pick) in enumerate(zip(shape, picks, strict=True)):
            start = first[axis] if axis < len(first) else 0
            try:
                chosen = range(start, start + length)[pick]
            except IndexError:
                raise IndexError(f"slice index {pick} is outside axis {axis} of shape {shape}") from None
            if isinstance(chosen, range):
                numbering.append((_AXIS_NAMES[axis], chosen.start, chosen.step))
            else:
                where.append(f"{_AXIS_NAMES[axis]} = {chosen}")
        heading += where + (["in part"] if any(isinstance(p, slice) and p != slice(None) for p in picks) else [])

        if style.component is not None:
            component = tuple(map(operator.index, np.atleast_1d(style.component)))
            if len(component) != element_axes or not all(-n <= k < n for k, n in zip(component, element, strict=True)):
                raise IndexError(f"an element of type {kind} has no component {style.component}")
            heading.append(f"component {style.component}")
            picks, element_axes = (*picks, *component), 0
        return _Cells(array[(*picks, ...)], element_axes, heading, numbering)

    def options(self, style: _Style, compact: bool) -> _core.PlotOptions:
        sides = np.asarray(1 if style.size is None else style.size)
        if sides.dtype.kind != "i" or sides.shape not in [(), (2,)] or sides.min() < 0:
            raise ValueError(f"size must be a number of pixels or a pair of them, got {style.size!r}")
        colors = None if style.cmap is None else color_table(style.cmap)
        return _core.PlotOptions(self.heading, self.numbering, colors, (style.vmin, style.vmax), style.size, compact)

    def as_text(self) -> str | None:
        """The whole content, if there is too little for a picture."""
        if self.numbering and self.array.size:
            return None
        return f"{', '.join(self.heading)}: {np.array2string(np.asarray(self.array), separator=', ') if self.array.size else 'empty'}"


def _element_axes(field: Any, array: Array | DeviceView, style: _Style) -> int:
    if element := getattr(field, "element_shape", ()):
        return len(element)
    if style.vectors is not None or style.component is not None:
        return int(style.vectors is not False and array.ndim > 0)
    # A scalar field is taken at its word, except that images are often kept as (width, height, 3).
    if hasattr(field, "element_shape"):
        lengths: tuple[int, ...] = (3,) if array.ndim == 3 else ()
    else:
        lengths = {2: (2, 3), 3: (2, 3, 4), 4: (2, 3)}.get(array.ndim, ())
    indexes_every_axis = isinstance(style.slice, tuple) and len(style.slice) >= array.ndim
    return int(bool(lengths) and array.shape[-1] in lengths and min(array.shape[:-1]) > 4 and not indexes_every_axis)


def _picks(index: Any, axes: int) -> tuple[Any, ...]:
    """Spells `index` out as an integer or a slice for each axis."""
    if index is None:
        index = ()
    elif not isinstance(index, tuple):
        index = (index,) if isinstance(index, slice) else (..., index)
    picks = [pick for pick in index if pick is not ...]
    if not all(isinstance(pick, int | np.integer | slice) for pick in picks):
        raise TypeError("slice takes integers and ranges, as in np.s_[:, 10, 20:40]")
    if len(picks) > axes:
        raise IndexError(f"slice has {len(picks)} indices, but the field has {axes} axes")
    gap = index.index(...) if ... in index else len(picks)
    return (*picks[:gap], *[slice(None)] * (axes - len(picks)), *picks[gap:])


def _is_struct(field: Any) -> bool:
    return hasattr(field, "get_member_field")


def _members(field: Any, name: str | None) -> Iterator[tuple[Any, str | None]]:
    if not _is_struct(field):
        yield field, name
        return
    for key in field.keys:
        yield from _members(field.get_member_field(key), f"{name}.{key}" if name else key)


def _snapshot(field: Any, style: _Style) -> Bundle:
    members = [_Cells.of(member, style, name) for member, name in _members(field, style.title)]
    styles = [style] * len(members)
    if hasattr(field, "_mask") and getattr(field, "_activity", None) is not None:
        from .sparse import usage

        styles.append(_Style("gray", 0, 1, style.slice, size=style.size, vectors=False))
        members.append(_Cells.of(field._mask(), styles[-1]))
        members[-1].heading = [f"{usage(field):.1%} active"]
    texts = [cells.as_text() for cells in members]
    if all(texts):
        return {"text/plain": "\n".join(filter(None, texts))}
    parts = [(c.array, c.element_axes, c.options(own, len(members) > 1)) for c, own in zip(members, styles)]
    png, captions = _core.plot(parts)
    return {"image/png": png, "text/plain": "\n".join(captions)}


def _check_destination(file: str | os.PathLike[str] | None) -> None:
    if file is None:
        return
    path = Path(file)
    if path.suffix.lower() not in (".png", ".apng"):
        raise ValueError(f"the picture is a PNG, so its name must end in .png, got {os.fspath(file)!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {os.fspath(path.parent)!r} to save the picture in")


def publish(bundle: Bundle, file: str | os.PathLike[str] | None = None) -> None:
    """Puts a picture in the output of the running cell, or prints its caption if there is none."""
    if shell := running_shell():
        shell.display_pub.publish(bundle)
    else:
        print(bundle["text/plain"])
    # Last, so that a failure to write does not lose the picture.
    if file is not None:
        if "image/png" not in bundle:
            raise ValueError(f"there is no picture to save of {bundle['text/plain']}")
        Path(file).write_bytes(bundle["image/png"])
