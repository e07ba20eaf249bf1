"""Complex numbers as 2-vectors of a real and an imaginary part. Branch cuts lie along the negative reals."""

import fieldnote as ti

from ._geometry import vdir
from ._types import vec2


@ti.func
def cconj(z):
    """The complex conjugate."""
    return vec2(z[0], -z[1])


@ti.func
def cmul(z1, z2):
    """The complex product."""
    return vec2(z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0])


@ti.func
def cinv(z):
    """The complex reciprocal."""
    return cconj(z) / z.norm_sqr()


@ti.func
def cdiv(z1, z2):
    """The complex quotient `z1 / z2`."""
    return cmul(z1, cconj(z2)) / z2.norm_sqr()


@ti.func
def csqrt(z):
    """The square root whose real part is not negative."""
    larger = ti.sqrt((z.norm() + ti.abs(z[0])) / 2)
    smaller = ti.abs(z[1]) / ti.select(larger == 0, 1, 2 * larger)
    real, imaginary = ti.select(z[0] < 0, smaller, larger), ti.select(z[0] < 0, larger, smaller)
    return vec2(real, ti.select(z[1] < 0, -imaginary, imaginary))


@ti.func
def cexp(z):
    """The complex exponential."""
    return ti.exp(z[0]) * vdir(z[1])


@ti.func
def clog(z):
    """The logarithm whose imaginary part lies between -pi and pi."""
    return vec2(ti.log(z.norm_sqr()) / 2, ti.atan2(z[1], z[0]))


@ti.func
def cpow(z, n):
    """`z` to the real power `n`. Any power of zero is zero."""
    square = z.norm_sqr()
    return ti.select(square == 0, 0, square ** (n / 2) * vdir(n * ti.atan2(z[1], z[0])))
