"""Functions of scalars, which apply to each element of a vector or matrix."""

import math

import fieldnote as ti

_LN_2 = math.log(2)
_DEGREE = math.pi / 180
_RADIAN = 180 / math.pi


@ti.func
def mix(x, y, a):
    """Interpolates linearly from `x`, where `a` is 0, to `y`, where `a` is 1."""
    return (1.0 - a) * x + a * y


@ti.func
def clamp(x, xmin, xmax):
    """The value nearest to `x` between `xmin` and `xmax`."""
    # With `x` second, the gradient passes at the bounds too.
    return ti.min(xmax, ti.max(xmin, x))


@ti.func
def step(edge, x):
    """1.0 where `x` is at least `edge`, and 0.0 elsewhere."""
    return ti.cast(edge <= x, float)


@ti.func
def smoothstep(edge0, edge1, x):
    """Rises from 0 at `edge0` to 1 at `edge1`, with no slope at either end."""
    share = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return share * share * (3.0 - 2.0 * share)


@ti.func
def fract(x):
    """How far `x` lies above the integer below it."""
    return x - ti.floor(x)


@ti.func
def mod(x, y):
    """The remainder of `x / y`, with the sign of `y`."""
    return x - ti.floor(x / y) * y


@ti.func
def sign(x):
    """-1.0, 0.0 or 1.0, as `x` is negative, zero or positive."""
    return ti.cast(x > 0, float) - ti.cast(x < 0, float)


@ti.func
def log2(x):
    """The logarithm to base 2."""
    return ti.log(x) / _LN_2


@ti.func
def degrees(x):
    """Converts radians to degrees."""
    return x * _RADIAN


@ti.func
def radians(x):
    """Converts degrees to radians."""
    return x * _DEGREE


@ti.func
def isnan(x):
    """Whether `x` is NaN."""
    return (x == x) == 0  # noqa: PLR0124 (only NaN differs from itself)


@ti.func
def isinf(x):
    """Whether `x` is infinite, of either sign."""
    return ti.abs(x) == math.inf
