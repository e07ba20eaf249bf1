"""`ti.GUI`: a window for two-dimensional drawing, which plays in the cell's output."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from . import _core
from ._arrays import Array, numbers
from .windows import drawing, input, surface
from .windows.drawing import hex_to_rgb, rgb_to_hex
from .windows.output import Control

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]

WHITE = 0xFFFFFF


def _points(source: Any, name: str) -> Array:
    points = numbers(source)
    if points.shape[1:] == (2,):
        return points
    if points.shape[1:] not in [(2,), (2, 1)] and points.size:
        raise ValueError(f"{name} must have shape (n, 2), got {points.shape}")
    return points.reshape(-1, 2)


@functools.lru_cache
def _for_all(value: float) -> Array:
    return np.array([value], float)


def _per_vertex(source: Any, name: str, count: int, corners: int) -> Array:
    """Spreads one value, or one for each shape, over the shapes' corners."""
    if type(source) in (int, float):
        return _for_all(source)
    values = numbers(source)
    if values.shape not in [(), (count,)]:
        raise ValueError(f"{name} must be one number or have shape ({count},), got {values.shape}")
    return values.repeat(corners) if values.ndim and corners > 1 else values.reshape(-1)


class GUI:
    """A window. Positions lie in the unit square with y up, radii are in pixels, and colours are 0xRRGGBB.

    Args:
        name: the title.
        res: the width and height in pixels, or one number for both.
        background_color: what each frame starts as.
        show_gui: whether frames appear in the notebook. They can be saved either way.
        fullscreen, fast_gui: accepted, and have no effect.
    """

    Event = input.Event

    SHIFT, ALT, CTRL, CAPSLOCK = "Shift", "Alt", "Control", "CapsLock"
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
    UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
    LMB, MMB, RMB = "LMB", "MMB", "RMB"
    EXIT, WHEEL, MOVE = input.EXIT, input.WHEEL, input.MOVE
    PRESS, RELEASE, MOTION = input.PRESS, input.RELEASE, input.MOTION

    class WidgetValue:
        """The `value` of a slider or a label, to read or set."""

        def __init__(self, given: dict[str, Any], id: str, value: float) -> None:
            self._given, self._id, self._value = given, id, value

        @property
        def value(self) -> float:
            """The number that is shown."""
            self._value = float(self._given.pop(self._id, self._value))
            return self._value

        @value.setter
        def value(self, value: float) -> None:
            self._value = float(value)

    def __init__(
        self,
        name: str = "Taichi",
        res: Any = 512,
        background_color: int = 0,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        visible = bool(int(os.environ.get("TI_GUI_SHOW", show_gui)))
        self._surface = surface.Surface(name, res, visible, fps_limit=60)
        self._controls: list[Callable[[], Control]] = []
        self._pictured: _core.Frame | None = None
        self.name, self.res, self.background_color, self.fast_gui = name, self._surface.size, background_color, fast_gui
        #: What `get_event` last found.
        self.event: input.Event | None = None
        #: The number of frames shown.
        self.frame = 0
        self.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the live view and leaves its last frame in the notebook."""
        self._surface.finish()
        self._surface.open = False

    @property
    def running(self) -> bool:
        """True until the viewer presses Stop, the program sets it to False, or FIELDNOTE_FRAMES frames are shown."""
        return self._surface.is_running()

    @running.setter
    def running(self, value: bool) -> None:
        self._surface.open = bool(value)

    @property
    def fps_limit(self) -> float | None:
        """`show` waits so that a viewer sees at most this many frames a second. None lets it run freely."""
        return self._surface.fps_limit

    @fps_limit.setter
    def fps_limit(self, value: float | None) -> None:
        self._surface.fps_limit = value

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Shows what was drawn, saves it if a .png, .jpg or .bmp `file` is named, and begins a new frame."""
        frame = self._surface.frame
        self._surface.present(self.background_color, [describe() for describe in self._controls])
        self.frame += 1
        if file:
            surface.save(frame, file)

    def clear(self, color: int | None = None) -> None:
        """Fills the frame with a colour, by default the background."""
        self._surface.frame = _core.Frame(self.res, self.background_color if color is None else color)

    def set_image(self, img: Any) -> None:
        """Fills the frame with a grey, RG, RGB or RGBA image: floats from 0 to 1, or unsigned integers."""
        image = numbers(img)
        if image.shape[:2] != self.res:
            raise ValueError(f"the image has shape {image.shape}, but the window is {self.res[0]} x {self.res[1]}")
        self._surface.frame.image(image)
        self._pictured = self._surface.frame
        vars(self).pop("img", None)

    def get_image(self) -> Array:
        """What has been drawn on this frame, as RGBA from 0 to 1."""
        self.img = self._surface.frame.pixels()
        return self.img

    @functools.cached_property
    def img(self) -> Array:
        """The frame on which `set_image` or `get_image` was last called, as RGBA from 0 to 1. It outlasts `show`."""
        return self._pictured.pixels() if self._pictured else np.zeros((*self.res, 4), np.float32)

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Fills the frame with a scalar field in colour, from 0 to 1 or, with `normalize`, over its own range."""
        self._surface.frame.contour(numbers(scalar_field), "plasma", bool(normalize))

    def circle(self, pos: Any, color: int = WHITE, radius: float = 1) -> None:
        """Draws one disc."""
        self._surface.frame.circle(pos, color, radius)

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = WHITE) -> None:
        """Draws one line, `radius` pixels to either side."""
        self._surface.frame.line(begin, end, color, radius)

    def triangle(self, a: Any, b: Any, c: Any, color: int = WHITE) -> None:
        """Fills one triangle."""
        self._surface.frame.triangle(a, b, c, color)

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = WHITE) -> None:
        """Outlines a rectangle."""
        corners = [topleft, (bottomright[0], topleft[1]), bottomright, (topleft[0], bottomright[1])]
        for k, corner in enumerate(corners):
            self.line(corners[k - 1], corner, radius, color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: int = WHITE) -> None:
        """Writes text whose top left corner is at `pos`."""
        self._surface.frame.text(str(content), pos, font_size, color)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Draws a disc at each position. Radius and colour are one for all or one each, or `palette[palette_indices]`."""
        if palette is not None:
            if palette_indices is None:
                raise ValueError("a palette needs palette_indices")
            chosen = numbers(palette_indices).astype(np.intp)
            if chosen.size and not 0 <= chosen.min() <= chosen.max() < len(palette):
                raise IndexError(
                    f"palette_indices run from {chosen.min()} to {chosen.max()}, but there are {len(palette)} colours"
                )
            color = np.asarray(palette)[chosen]
        self._draw(1, 1, [_points(pos, "pos")], radius, color)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        """Draws a line from each `begin` to its `end`."""
        self._draw(2, 2, [_points(begin, "begin"), _points(end, "end")], radius, color)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        """Fills a triangle for each row of the three arrays of corners."""
        self._draw(3, 3, [_points(a, "a"), _points(b, "b"), _points(c, "c")], 0, color)

    def arrows(
        self,
        orig: Any,
        direction: Any,
        radius: Any = 1,
        color: Any = WHITE,
        *,
        tip_scale: float = 0.2,
        angle: float = 45,
    ) -> None:
        """Draws an arrow from each `orig` to `orig + direction`."""
        ends = drawing.arrow_vertices(_points(orig, "orig"), _points(direction, "direction"), tip_scale, angle)
        self._draw(2, 6, [ends], radius, color)

    def arrow(self, orig: Any, direction: Any, radius: float = 1, color: int = WHITE, **tip: float) -> None:
        """Draws one arrow."""
        self.arrows([(orig[0], orig[1])], [(direction[0], direction[1])], radius, color, **tip)

    def point_field(self, radius: Any, color: Any = WHITE, bound: float = 0.5) -> None:
        """Draws a lattice of discs with a grid of radii, `bound` cells in from the edges."""
        radii = numbers(radius)
        self.circles(_lattice(radii.shape, bound), radii.ravel(), color)

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = WHITE, bound: float = 0.5, **tip: float
    ) -> None:
        """Draws a lattice of arrows with a grid of directions, `bound` cells in from the edges."""
        vectors = numbers(direction)
        self.arrows(_lattice(vectors.shape[:-1], bound), vectors.reshape(-1, vectors.shape[-1]), radius, color, **tip)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: int = WHITE) -> None:
        """Draws an arrow for every `arrow_spacing`th cell. The longest is a tenth of the window."""
        self._draw(2, 6, [drawing.flow_vertices(numbers(vector_field), arrow_spacing, 0.1, 45)], 1, color)

    def _draw(self, corners: int, per_item: int, vertices: list[Array], radius: Any, color: Any) -> None:
        count = len(vertices[0]) * len(vertices) // per_item
        colors, radii = _per_vertex(color, "color", count, per_item), _per_vertex(radius, "radius", count, per_item)
        self._surface.frame.shapes(_core.Shapes(corners, vertices, colors, radii, None), 1)

    def slider(self, text: str, minimum: float, maximum: float, step: float = 1) -> "GUI.WidgetValue":
        """Adds a slider, which starts at `minimum`. As in Taichi, it moves smoothly whatever `step` is."""
        id = str(len(self._controls))
        slider = GUI.WidgetValue(self._surface.input.values, id, minimum)
        self._controls.append(lambda: drawing.slider(id, str(text), slider.value, minimum, maximum, None))
        return slider

    def label(self, text: str) -> "GUI.WidgetValue":
        """Adds a line that shows a number."""
        id = str(len(self._controls))
        label = GUI.WidgetValue({}, id, 0)
        self._controls.append(lambda: {"id": id, "kind": "text", "label": f"{text}: {label.value:.6g}"})
        return label

    def button(self, text: str, event_name: str | None = None) -> str:
        """Adds a button, and returns the key of the event that it sends."""
        key = event_name or f"WidgetButton_{text}"
        control: Control = {"id": str(len(self._controls)), "kind": "button", "label": str(text), "key": key}
        self._controls.append(control.copy)
        return key

    def get_events(self, *e_filter: Any) -> Iterator[input.Event]:
        """Takes the waiting events, and yields those that match a type, a key or a (type, key) pair, or all."""
        wanted = {tuple(each) if isinstance(each, list) else each for each in e_filter}
        if input.EXIT in wanted:
            self._surface.expect_closing()
        while event := self._surface.next_event():
            if not wanted or wanted & {event.type, event.key, (event.type, event.key)}:
                yield event

    def get_event(self, *e_filter: Any) -> bool:
        """Takes events until one matches as in `get_events`, stores it in `event`, and says whether one did."""
        event = next(self.get_events(*e_filter), None)
        self.event = event or self.event
        return event is not None

    def has_key_event(self) -> bool:
        """Whether an event is waiting."""
        self._surface.poll()
        return bool(self._surface.input.events)

    def get_key_event(self) -> input.Event:
        """Takes the next event, and waits for one if need be."""
        return self._surface.wait_for_event()

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of the keys or mouse buttons is down."""
        return self._surface.input.is_pressed(*keys)

    def get_cursor_pos(self) -> tuple[float, float]:
        """Where the mouse last was over the window."""
        return self._surface.input.cursor


def _lattice(shape: tuple[int, ...], bound: float) -> Array:
    if len(shape) != 2:
        raise ValueError(f"expected a grid with two axes, got shape {shape}")
    lines = [np.linspace(bound / n, 1 - bound / n, n) for n in shape]
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
