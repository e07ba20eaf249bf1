"""Functions of `math` and NumPy that are no instruction, written in the kernel language under the same names."""

import math
from typing import Any

import fieldnote as ti


def atan(x: Any) -> Any:
    return ti.atan2(x, 1)


def sinh(x: Any) -> Any:
    # Unlike a difference of exponentials, this keeps its digits near zero.
    return ti.tanh(x) * cosh(x)


def cosh(x: Any) -> Any:
    grown = ti.exp(ti.abs(x))
    return 0.5 * (grown + 1 / grown)


def log2(x: Any) -> Any:
    return ti.log(x) / math.log(2)


def log10(x: Any) -> Any:
    return ti.log(x) / math.log(10)


def exp2(x: Any) -> Any:
    return 2.0**x


def square(x: Any) -> Any:
    return x * x


def hypot(*coordinates: Any) -> Any:
    return ti.Vector(coordinates).norm()


def copysign(x: Any, y: Any) -> Any:
    return ti.select((y < 0) | (1 / y < 0), -ti.abs(x), ti.abs(x))


def sign(x: Any) -> Any:
    return ti.select(x > 0, 1, ti.select(x < 0, -1, x))


def clip(x: Any, low: Any, high: Any) -> Any:
    return ti.min(ti.max(x, low), high)


def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def radians(x: Any) -> Any:
    return x * (math.pi / 180)


def isnan(x: Any) -> Any:
    return x != x  # noqa: PLR0124 (only NaN differs from itself)


def isinf(x: Any) -> Any:
    return ti.abs(x) == math.inf


def isfinite(x: Any) -> Any:
    return ti.abs(x) < math.inf


rad2deg, deg2rad = degrees, radians
