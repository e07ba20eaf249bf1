"""All threads of a launch."""

from .._core import _group_fence as memfence

__all__ = ["memfence"]
