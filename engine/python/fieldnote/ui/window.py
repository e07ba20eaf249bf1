"""`ti.ui.Window`."""

import os
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, from_rows
from ..windows import surface
from ..windows.input import EXIT, MOTION, PRESS, RELEASE, Event
from .canvas import Canvas
from .scene import Scene
from .widgets import Gui


class Window:
    """A window of `res` pixels.

    Args:
        vsync: shows at most 60 frames a second.
        show_window: whether frames appear in the notebook. They can be saved either way.
        fps_limit: `show` waits so that a viewer sees at most this many frames a second.
        pos: accepted, and has no effect.
    """

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: Any = (100, 100),
    ) -> None:
        self._surface = surface.Surface(name, res, show_window, min(fps_limit, 60) if vsync else fps_limit)
        self._canvas, self._scene, self._gui = Canvas(self._surface), Scene(), Gui(self._surface.input)
        self._last = self._surface.frame
        self._ended_early = False
        #: What `get_event` last found.
        self.event = Event()

    @property
    def running(self) -> bool:
        """True until the viewer presses Stop, the program sets it to False, or FIELDNOTE_FRAMES frames are shown."""
        return self._surface.is_running()

    @running.setter
    def running(self, value: bool) -> None:
        self._surface.open = bool(value)

    def destroy(self) -> None:
        """Ends the live view and leaves its last frame in the notebook."""
        self._surface.finish()
        self._surface.open = False

    def get_canvas(self) -> Canvas:
        """What is drawn on."""
        return self._canvas

    def get_scene(self) -> Scene:
        """The window's three-dimensional scene, to be passed to `Canvas.scene`."""
        return self._scene

    def get_gui(self) -> Gui:
        """The widgets beside the window."""
        return self._gui

    GUI = property(get_gui)

    def get_window_shape(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self._surface.size

    def show(self) -> None:
        """Shows what was drawn and begins a new frame."""
        ended, self._ended_early = self._ended_early, False
        if self._canvas._drawn or not ended:
            self._end_frame()

    def _end_frame(self) -> None:
        self._last, self._canvas._drawn = self._surface.frame, False
        self._surface.present(self._canvas._background, self._gui._take_controls())

    def _finished_frame(self) -> _core.Frame:
        if self._canvas._drawn and not self._surface.visible:
            # A hidden window need not call `show`, so looking at its frame is what ends it.
            self._end_frame()
            self._ended_early = True
        return self._surface.frame if self._canvas._drawn else self._last

    def save_image(self, filename: str | os.PathLike[str]) -> None:
        """Saves the frame as a .png, .jpg or .bmp."""
        surface.save(self._finished_frame(), filename)

    def get_image_buffer_as_numpy(self) -> Array:
        """The frame as RGBA from 0 to 1."""
        return self._finished_frame().pixels()

    def get_depth_buffer_as_numpy(self) -> Array:
        """The scene's depth at each pixel: 1 at the near plane, and 0 at the far plane or where nothing is."""
        return from_rows(self._finished_frame().depths(), np.float32, *self._surface.size[::-1]).copy()

    def get_depth_buffer(self, depth: Any) -> None:
        """Stores `get_depth_buffer_as_numpy()` in a field or ndarray."""
        depth.from_numpy(self.get_depth_buffer_as_numpy())

    def get_event(self, tag: str | None = None) -> bool:
        """Takes events until a key or button has this tag, stores it in `event`, and says whether one had."""
        if tag not in (None, PRESS, RELEASE):
            raise ValueError(f"the tag must be ti.ui.PRESS, ti.ui.RELEASE or None, got {tag!r}")
        while event := self._surface.next_event():
            if event.type != MOTION and event.key != EXIT and tag in (None, event.type):
                self.event = event
                return True
        return False

    def get_events(self, tag: str | None = None) -> list[Event]:
        """Takes the waiting events of keys and buttons, and returns those with this tag, or all."""
        return [self.event for _ in iter(lambda: self.get_event(tag), False)]

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of the keys or mouse buttons is down."""
        return self._surface.input.is_pressed(*keys)

    def get_cursor_pos(self) -> tuple[float, float]:
        """Where the mouse last was over the window, in the unit square."""
        return self._surface.input.cursor
