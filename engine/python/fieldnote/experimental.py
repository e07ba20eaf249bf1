"""The older name of `ti.real_func`."""

from ._functions import real_func

__all__ = ["real_func"]
