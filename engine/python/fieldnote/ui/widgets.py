"""`ti.ui.Gui`: widgets that the program declares anew in each frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .._arrays import triple
from ..windows import drawing
from ..windows.input import Input
from ..windows.output import Control


def _css(color: Any) -> str:
    return f"#{drawing.nearest_hex(color):06x}"


class Gui:
    """Widgets beside the window. Each takes its old value and returns the new one."""

    def __init__(self, input: Input) -> None:
        self._given = input.values
        self._controls: dict[str, Control] = {}
        self._group = ""

    def _take_controls(self) -> list[Control]:
        controls, self._controls = self._controls, {}
        return list(controls.values())

    def _add(self, kind: str, text: str, name: str | None = None, **details: Any) -> Control:
        """Adds a control under an id that it will have in the next frame too."""
        id = f"{self._group}/{kind}/{text if name is None else name}"
        if id in self._controls:
            id += f"/{len(self._controls)}"
        # As in Dear ImGui, what follows ## only tells equal labels apart.
        label = str(text) if kind == "text" else str(text).partition("##")[0]
        self._controls[id] = {"id": id, "kind": kind, "label": label, **details}
        return self._controls[id]

    @contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator[Self]:
        """Groups the widgets of a `with` block under a heading. The position and size have no effect."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """Groups the widgets up to `end` under a heading."""
        self._add("heading", name)
        self._group = name

    def end(self) -> None:
        """Ends the group that `begin` started."""
        self._group = ""

    def text(self, text: str, color: Any = None) -> None:
        """Shows a line of text."""
        self._add("text", text, name="", color=None if color is None else _css(color))

    def button(self, text: str) -> bool:
        """Whether the button was clicked since the last frame."""
        return bool(self._given.pop(self._add("button", text)["id"], False))

    def checkbox(self, text: str, old_value: bool) -> bool:
        """Whether the box is ticked."""
        control = self._add("checkbox", text)
        control["value"] = value = bool(self._given.pop(control["id"], old_value))
        return value

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        """The position of a slider that moves in whole steps."""
        control = self._add("slider", text)
        value = int(self._given.pop(control["id"], old_value))
        control |= drawing.slider(control["id"], control["label"], value, minimum, maximum, 1)
        return value

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        """The position of a slider that moves smoothly."""
        control = self._add("slider", text)
        value = float(self._given.pop(control["id"], old_value))
        control |= drawing.slider(control["id"], control["label"], value, minimum, maximum, None)
        return value

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, float, float]:
        """The chosen colour, as red, green and blue from 0 to 1."""
        control = self._add("color", text)
        given = self._given.pop(control["id"], None)
        value = triple(old_value) if given is None else drawing.hex_to_rgb(int(given[1:], 16))
        control["value"] = _css(value)
        return value
