"""`ti.ui`: a window with a canvas, three-dimensional scenes and widgets, which plays in the cell's output."""

from ..gui import GUI, hex_to_rgb, rgb_to_hex
from .camera import Camera, ProjectionMode
from .canvas import Canvas
from .scene import Scene
from .widgets import Gui
from .window import Window

SHIFT, ALT, CTRL, CAPSLOCK = GUI.SHIFT, GUI.ALT, GUI.CTRL, GUI.CAPSLOCK
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = GUI.ESCAPE, GUI.RETURN, GUI.TAB, GUI.BACKSPACE, GUI.SPACE
UP, DOWN, LEFT, RIGHT = GUI.UP, GUI.DOWN, GUI.LEFT, GUI.RIGHT
LMB, MMB, RMB = GUI.LMB, GUI.MMB, GUI.RMB
PRESS, RELEASE = GUI.PRESS, GUI.RELEASE

make_camera = Camera

__all__ = [
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "GUI", "LEFT", "LMB", "MMB", "PRESS", "RELEASE", "RETURN",
    "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP", "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window",
    "hex_to_rgb", "make_camera", "rgb_to_hex",
]  # fmt: skip
