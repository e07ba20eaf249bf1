"""Keeps squares from overflowing and quotients from being 0 / 0, in the factors and in their derivatives."""

import fieldnote as ti

from .._core import _factors


@ti.func
def tiny(dt: ti.template()):
    """A number well above the denormals of `dt`. Literals have the default precision, so f64's is a product."""
    small = ti.cast(1e-30, dt)
    if ti.static(dt == ti.f64):
        cube = small * small * small
        small = cube * cube * cube
    return small


@ti.func
def rescale(matrix, dt: ti.template()):
    """Splits a matrix into a factor and a matrix whose largest entry is about 1."""
    entries = ti.cast(matrix, dt)
    factor = ti.min(ti.max(ti.abs(entries).max(), tiny(dt)), 1 / tiny(dt))
    return factor, entries * (1 / factor)


@ti.func
def rescale_symmetric(matrix, dt: ti.template()):
    factor, a = rescale(matrix, dt)
    assert not ti.abs(a - a.transpose()).max() > 1e-3, "ti.sym_eig needs a symmetric matrix"
    return factor, (a + a.transpose()) * 0.5


@ti.func
def direction(v, dt: ti.template()):
    """Splits a vector into a length and a unit vector, which is the first axis if the length is negligible."""
    square = v.norm_sqr()
    negligible = square < tiny(dt)
    inverse = ti.rsqrt(ti.select(negligible, 1, square))
    return square * inverse, ti.select(negligible, ti.Vector.unit(v.n, 0, dt), v * inverse)


@ti.func
def diagonal(v, dt: ti.template()):
    matrix = ti.Matrix.zero(dt, v.n, v.n)
    for k in ti.static(range(v.n)):
        matrix[k, k] = v[k]
    return matrix


@ti.func
def as_factors(matrix, u, v, values, dt: ti.template(), is_symmetric: ti.template()):
    """Returns `u, v, values` with the derivatives of the factors of `matrix`, whatever code found them."""
    return _factors(ti.cast(matrix, dt), ti.cast(u, dt), ti.cast(v, dt), ti.cast(values, dt), is_symmetric)
