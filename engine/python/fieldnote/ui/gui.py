"""Where Taichi keeps `ti.GUI`."""

from ..gui import GUI, hex_to_rgb, rgb_to_hex

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]
