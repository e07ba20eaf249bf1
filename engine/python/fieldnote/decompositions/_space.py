"""3 x 3 matrices, by splitting off one axis and solving the 2 x 2 problem that is left.

Of three real eigenvalues, the largest or the smallest is at least half their spread away from the others, so its
vector is well conditioned even when the other two coincide. Only that vector is taken from the characteristic
polynomial, and for the SVD only that vector from the squared matrix. Errors therefore stay within a few roundings of
the matrix's norm, with no iteration.
"""

import fieldnote as ti

from ._plane import at_most, principal_axes, signed_svd
from ._scaling import as_factors, diagonal, direction, rescale, rescale_symmetric, tiny


@ti.func
def _isolated_axis(s, dt: ti.template()):
    """The eigenvector of a symmetric matrix whose value lies apart, and whether that is the largest value."""
    # Without its trace and scaled, the matrix has the characteristic polynomial x^3 - 3x - 2r, with |r| <= 1.
    # Differences are taken first, so that the trace is still zero when they are all rounding.
    third = ti.cast(1, dt) / 3
    xx = ((s[0, 0] - s[1, 1]) + (s[0, 0] - s[2, 2])) * third
    yy = ((s[1, 1] - s[0, 0]) + (s[1, 1] - s[2, 2])) * third
    main, off = ti.Vector([xx, yy, -xx - yy]), ti.Vector([s[1, 2], s[0, 2], s[0, 1]])
    inverse = ti.rsqrt(ti.max((0.5 * main.norm_sqr() + off.norm_sqr()) * third, tiny(dt)))
    main *= inverse
    off *= inverse
    signed = 0.5 * (main[0] * main[1] * main[2] - main.dot(off * off)) + off[0] * off[1] * off[2]

    # A fit to the largest root, 2 cos(acos(r) / 3), is right to 1e-4. Each Newton step doubles the digits.
    r = ti.abs(signed)
    root = 1.73212 + r * (0.33082 + r * (-0.08177 + r * 0.01889))
    for _ in ti.static(range(2 if dt == ti.f64 else 1)):
        root -= (root * (root * root - 3) - 2 * r) / (3 * (root * root - 1))
    is_largest = signed >= 0
    main -= ti.select(is_largest, root, -root)

    # Every column of the adjugate lies along the eigenvector. The longest has the largest diagonal entry.
    minors = ti.Vector([main[1] * main[2], main[0] * main[2], main[0] * main[1]]) - off * off
    mixed = ti.Vector([off[1] * off[2], off[0] * off[2], off[0] * off[1]]) - main * off
    x_or_y = ti.select(
        minors[1] > minors[0], ti.Vector([mixed[2], minors[1], mixed[0]]), ti.Vector([minors[0], mixed[2], mixed[1]])
    )
    axis = ti.select(minors[2] > ti.max(minors[0], minors[1]), ti.Vector([mixed[1], mixed[0], minors[2]]), x_or_y)
    return axis * ti.rsqrt(axis.norm_sqr()), is_largest


@ti.func
def _complement(axis):
    """Two columns that follow a unit vector in a right-handed orthonormal basis, from a Householder reflection."""
    x, y, z = axis[0], axis[1], axis[2]
    side = ti.select(x < 0, -1, 1)
    k = -1 / (side + x)
    return ti.Matrix([[-side * y, -z], [1 + side * k * y * y, k * y * z], [side * k * y * z, side + k * z * z]])


@ti.func
def _column(matrix, k: ti.template()):
    return ti.Vector([matrix[0, k], matrix[1, k], matrix[2, k]])


@ti.func
def _basis(axis, pair, axis_first):
    """Puts `axis` before or after the columns of `pair`. Either order has the same handedness."""
    a, b = _column(pair, 0), _column(pair, 1)
    return ti.select(axis_first, ti.Matrix.cols([axis, a, b]), ti.Matrix.cols([a, b, axis]))


@ti.func
def _singular_triple(matrix, dt: ti.template()):
    factor, a = rescale(matrix, dt)
    v, is_largest = _isolated_axis(a.transpose() @ a, dt)
    v_plane = _complement(v)
    image, plane_image = a @ v, a @ v_plane
    # The image of the smallest axis may be all rounding. Then the other two are large, and their normal is sound.
    _, u = direction(ti.select(is_largest, image, _column(plane_image, 0).cross(_column(plane_image, 1))), dt)
    u_plane = _complement(u)
    u_turn, larger, smaller, v_turn = signed_svd(u_plane.transpose() @ plane_image, dt)

    apart = u.dot(image)
    values = ti.select(is_largest, ti.Vector([apart, larger, smaller]), ti.Vector([larger, smaller, apart]))
    values[1] = at_most(values[1], values[0])
    values[2] = at_most(values[2], values[1])
    return _basis(u, u_plane @ u_turn, is_largest), factor * values, _basis(v, v_plane @ v_turn, is_largest)


@ti.func
def svd(matrix, dt: ti.template()):
    u, found, v = _singular_triple(matrix, dt)
    left, right, values = as_factors(matrix, u, v, found, dt, False)
    return left, diagonal(values, dt), right


@ti.func
def _constant(x, dt: ti.template()):
    """Takes the last bit off each number, and with it the derivative."""
    bits = ti.static(ti.i64 if dt == ti.f64 else ti.i32)
    return ti.bit_cast(ti.bit_cast(x, bits) & -2, dt)


@ti.func
def _follow(rotation, matrix, dt: ti.template()):
    """Gives a polar factor its derivative. Those of the singular vectors blow up at the identity, and its does not."""
    _, a = rescale(matrix, dt)
    r = _constant(rotation, dt)
    s = r.transpose() @ a
    # The small turn that would make `s` symmetric is zero, but changes with the matrix as the factor does.
    stiffness = _constant(s.trace() * ti.Matrix.identity(dt, 3) - s, dt)
    is_unique = stiffness.determinant() > (1e-15 if ti.static(dt == ti.f64) else 1e-6)
    turn = ti.select(is_unique, stiffness.inverse(), 0) @ ti.Vector(
        [s[2, 1] - s[1, 2], s[0, 2] - s[2, 0], s[1, 0] - s[0, 1]]
    )
    turn -= _constant(turn, dt)
    return r + ti.Matrix.rows([ti.Vector([r[k, 0], r[k, 1], r[k, 2]]).cross(turn) for k in ti.static(range(3))])


@ti.func
def polar(matrix, dt: ti.template()):
    u, _, v = _singular_triple(matrix, dt)
    r = _follow(u @ v.transpose(), matrix, dt)
    s = r.transpose() @ ti.cast(matrix, dt)
    s[1, 0], s[2, 0], s[2, 1] = s[0, 1], s[0, 2], s[1, 2]
    return r, s


@ti.func
def sym_eig(matrix, dt: ti.template()):
    # The helpers put the largest value first, so the negated matrix gives ascending order.
    factor, a = rescale_symmetric(-ti.cast(matrix, dt), dt)
    axis, is_largest = _isolated_axis(a, dt)
    plane = _complement(axis)
    larger, smaller, turn = principal_axes(plane.transpose() @ (a @ plane), dt)

    apart = axis.dot(a @ axis)
    values = ti.select(is_largest, ti.Vector([apart, larger, smaller]), ti.Vector([larger, smaller, apart]))
    for k in ti.static(range(1, 3)):
        values[k] = ti.select(values[k] > values[k - 1], values[k - 1], values[k])
    axes = _basis(axis, plane @ turn, is_largest)
    vectors, _, negated = as_factors(-ti.cast(matrix, dt), axes, axes, factor * values, dt, True)
    return 0 - negated, vectors
