"""Where Taichi keeps the annotations for textures."""

from . import rw_texture, texture

__all__ = ["rw_texture", "texture"]
