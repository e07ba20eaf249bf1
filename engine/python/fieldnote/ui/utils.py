"""Directions as angles, for programs that steer a camera themselves."""

import math
from typing import Any

from .._arrays import triple
from .._core import Vector


class GGUINotAvailableException(Exception):
    """Programs catch this around `check_ggui_availability`."""


def check_ggui_availability() -> None:
    """Always passes, since windows need neither a GPU nor a screen."""


def euler_to_vec(yaw: float, pitch: float) -> Vector:
    """The unit vector that is turned by `yaw` from z towards x, and raised by `pitch` towards y."""
    level = math.cos(pitch)
    return Vector([level * math.sin(yaw), math.sin(pitch), level * math.cos(yaw)])


def vec_to_euler(v: Any, eps: float = 1e-6) -> tuple[float, float]:
    """The yaw and the pitch of a direction. As in Taichi, `eps` has no effect."""
    x, y, z = triple(v)
    return math.atan2(x, z), math.atan2(y, math.hypot(x, z))
