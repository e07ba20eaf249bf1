"""Where Taichi keeps the annotation for arrays."""

from . import ndarray

__all__ = ["ndarray"]
