"""`ti.ui`: a window with a canvas, three-dimensional scenes and widgets, which plays in the cell's output."""

# ruff: noqa: I001

from ..gui import GUI, hex_to_rgb, rgb_to_hex
from .camera import Camera, ProjectionMode
from .canvas import Canvas
from .constants import (
    ALT, BACKSPACE, CAPSLOCK, CTRL, DOWN, ESCAPE, LEFT, LMB, MMB, PRESS, RELEASE, RETURN, RIGHT, RMB, SHIFT, SPACE, TAB,
    UP,
)  # fmt: skip
from .scene import Scene
from .utils import check_ggui_availability
from .widgets import Gui
from .window import Window

make_camera = Camera

__all__ = [
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "GUI", "LEFT", "LMB", "MMB", "PRESS", "RELEASE", "RETURN",
    "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP", "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window",
    "check_ggui_availability", "hex_to_rgb", "make_camera", "rgb_to_hex",
]  # fmt: skip
