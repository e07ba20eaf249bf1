"""Where Taichi keeps `ti.ui.Gui`."""

from .widgets import Gui

__all__ = ["Gui"]
