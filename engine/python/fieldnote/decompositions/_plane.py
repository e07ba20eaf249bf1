"""2 x 2 matrices. Each is a multiple of a rotation plus a multiple of a reflection, and all else follows from that."""

import fieldnote as ti

from ._scaling import as_factors, diagonal, direction, rescale, rescale_symmetric, tiny


@ti.func
def _rotation(turn):
    """The rotation that takes the first axis to the unit vector `turn`."""
    return ti.Matrix([[turn[0], -turn[1]], [turn[1], turn[0]]])


@ti.func
def _parts(a):
    """The first columns of the rotating and the reflecting part."""
    rotating = ti.Vector([a[0, 0] + a[1, 1], a[1, 0] - a[0, 1]])
    reflecting = ti.Vector([a[0, 0] - a[1, 1], a[1, 0] + a[0, 1]])
    return rotating * 0.5, reflecting * 0.5


@ti.func
def _mirror(column, dt: ti.template()):
    """The size of the scaled reflection with this first column, and a rotation onto its axis, at half the angle."""
    square = column.norm_sqr()
    size = ti.sqrt(ti.select(square < tiny(dt), 1, square))
    # Both vectors lie along the axis. The one chosen is free of cancellation.
    along = ti.select(column[0] < 0, ti.Vector([column[1], size - column[0]]), ti.Vector([size + column[0], column[1]]))
    return ti.select(square < tiny(dt), 0, size), _rotation(along * ti.rsqrt(along.norm_sqr()))


@ti.func
def signed_svd(a, dt: ti.template()):
    """Two rotations and the singular values, the second with the determinant's sign, of a rescaled matrix."""
    rotating, reflecting = _parts(a)
    mean, turn = direction(rotating, dt)
    spread, v = _mirror(_rotation(turn).transpose() @ reflecting, dt)
    larger = mean + spread
    # Unlike `mean - spread`, this keeps the digits of a very small value.
    smaller = a.determinant() / ti.select(larger < tiny(dt), 1, larger)
    return _rotation(_rotation(turn) @ ti.Vector([v[0, 0], v[1, 0]])), larger, at_most(smaller, larger), v


@ti.func
def at_most(value, limit):
    """Undoes rounding that put the size of `value` past `limit`. NaN stays NaN."""
    return ti.select(value > limit, limit, ti.select(value < -limit, -limit, value))


@ti.func
def principal_axes(a, dt: ti.template()):
    """The larger and the smaller eigenvalue of a rescaled symmetric matrix, and a rotation onto their vectors."""
    rotating, reflecting = _parts(a)
    spread, axes = _mirror(reflecting, dt)
    return rotating[0] + spread, rotating[0] - spread, axes


@ti.func
def svd(matrix, dt: ti.template()):
    factor, a = rescale(matrix, dt)
    u, larger, smaller, v = signed_svd(a, dt)
    flip = ti.select(smaller < 0, -1, 1)
    u[0, 1] *= flip
    u[1, 1] *= flip
    left, right, values = as_factors(matrix, u, v, factor * ti.Vector([larger, ti.abs(smaller)]), dt, False)
    return left, diagonal(values, dt), right


@ti.func
def polar(matrix, dt: ti.template()):
    factor, a = rescale(matrix, dt)
    rotating, reflecting = _parts(a)
    mirrored = a.determinant() < 0
    _, turn = direction(ti.select(mirrored, reflecting, rotating), dt)
    flip = ti.select(mirrored, -1, 1)
    r = ti.Matrix([[turn[0], -flip * turn[1]], [turn[1], flip * turn[0]]])
    s = r.transpose() @ a
    s[1, 0] = s[0, 1]
    return r, factor * s


@ti.func
def sym_eig(matrix, dt: ti.template()):
    factor, a = rescale_symmetric(matrix, dt)
    larger, smaller, axes = principal_axes(a, dt)
    vectors, _, values = as_factors(matrix, axes, axes, factor * ti.Vector([larger, smaller]), dt, True)
    return values, vectors


@ti.func
def _eigenvector(a, root, fallback: ti.template(), dt: ti.template()):
    """The vector for the eigenvalue `mean + root`. Either row of `a - eigenvalue` gives it, unless that row is zero."""
    half_gap = (a[0, 0] - a[1, 1]) * 0.5
    by_lower = ti.Vector([half_gap + root[0], root[1], a[1, 0], 0], dt)
    by_upper = ti.Vector([a[0, 1], 0, root[0] - half_gap, 0], dt)
    chosen = ti.select(root[1] == 0 and by_upper.norm_sqr() > by_lower.norm_sqr(), by_upper, by_lower)
    _, unit = direction(chosen, dt)
    return ti.select(chosen.norm_sqr() < tiny(dt), ti.Vector.unit(4, fallback, dt), unit)


@ti.func
def eig(matrix, dt: ti.template()):
    factor, a = rescale(matrix, dt)
    mean, half_gap = a.trace() * 0.5, (a[0, 0] - a[1, 1]) * 0.5
    discriminant = half_gap * half_gap + a[0, 1] * a[1, 0]
    size = ti.sqrt(ti.abs(discriminant))
    root = ti.Vector([ti.select(discriminant < 0, 0, size), ti.select(discriminant < 0, size, 0)])
    values = ti.Matrix([[mean + root[0], root[1]], [mean - root[0], -root[1]]])
    return factor * values, ti.Matrix.cols([_eigenvector(a, root, 0, dt), _eigenvector(a, -root, 2, dt)])
