"""Functions of whole vectors and matrices."""

import fieldnote as ti

from ._types import vec2


@ti.func
def dot(x, y):
    """The dot product of two vectors."""
    return x.dot(y)


@ti.func
def cross(x, y):
    """The cross product: a vector for 3-vectors, and a scalar for 2-vectors."""
    return x.cross(y)


@ti.func
def length(x):
    """The Euclidean length of a vector."""
    return x.norm()


@ti.func
def distance(x, y):
    """The Euclidean distance between two points."""
    return length(x - y)


@ti.func
def normalize(v):
    """The vector of length 1 along `v`."""
    return v / length(v)


@ti.func
def reflect(x, n):
    """The direction `x` after a bounce off a surface with the unit normal `n`."""
    return x - (2.0 * dot(x, n)) * n


@ti.func
def refract(x, n, eta):
    """The unit direction `x` after it passes a surface with the unit normal `n`, or zero if it is totally reflected.

    `eta` is the refractive index before the surface over the one behind it.
    """
    cos_in = dot(x, n)
    cos_out_squared = 1.0 - eta * eta * (1.0 - cos_in * cos_in)
    bent = eta * x - (eta * cos_in + ti.sqrt(ti.abs(cos_out_squared))) * n
    return ti.select(cos_out_squared < 0, 0, bent)


@ti.func
def vdir(ang):
    """The unit 2-vector at `ang` radians anticlockwise from the x axis."""
    return vec2(ti.cos(ang), ti.sin(ang))


@ti.func
def eye(n: ti.template()):
    """The identity matrix of size `n`."""
    return ti.Matrix.identity(float, n)


@ti.func
def determinant(m):
    """The determinant of a square matrix."""
    return m.determinant()


@ti.func
def inverse(mat):
    """The inverse of a square matrix."""
    return mat.inverse()
