"""Where Taichi keeps the contents of `ti.math`."""

from . import *  # noqa: F403
from . import __all__ as __all__
