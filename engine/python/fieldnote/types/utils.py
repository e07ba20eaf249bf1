"""Where Taichi keeps the questions about a type."""

from . import is_integral, is_real, is_signed, is_tensor

__all__ = ["is_integral", "is_real", "is_signed", "is_tensor"]
