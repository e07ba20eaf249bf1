"""Where Taichi keeps the makers of compound types."""

from . import argpack, matrix, struct, vector

__all__ = ["argpack", "matrix", "struct", "vector"]
