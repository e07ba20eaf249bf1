"""Transformation matrices. Angles are in radians, and 4 x 4 matrices act on homogeneous coordinates."""

import fieldnote as ti

from ._geometry import normalize
from ._types import mat2, mat4, vec3


@ti.func
def _homogeneous(x, y, z):
    """The 4 x 4 matrix of the linear map with these rows."""
    return mat4([[x[0], x[1], x[2], 0], [y[0], y[1], y[2], 0], [z[0], z[1], z[2], 0], [0, 0, 0, 1]])


@ti.func
def translate(dx, dy, dz):
    """The 4 x 4 matrix that moves points by (dx, dy, dz)."""
    return mat4([[1, 0, 0, dx], [0, 1, 0, dy], [0, 0, 1, dz], [0, 0, 0, 1]])


@ti.func
def scale(sx, sy, sz):
    """The 4 x 4 matrix that stretches each axis by its factor."""
    return _homogeneous(vec3(sx, 0, 0), vec3(0, sy, 0), vec3(0, 0, sz))


@ti.func
def rotation2d(ang):
    """The 2 x 2 matrix that turns vectors anticlockwise by `ang`."""
    cos, sin = ti.cos(ang), ti.sin(ang)
    return mat2([[cos, -sin], [sin, cos]])


@ti.func
def rot_by_axis(axis, ang):
    """The 4 x 4 rotation about `axis`. As in Taichi, `m @ v` turns clockwise, seen from the axis's tip."""
    unit = normalize(axis)
    cos, turn = ti.cos(ang), ti.sin(ang) * unit
    along = (1 - cos) * unit
    return _homogeneous(
        along[0] * unit + vec3(cos, turn[2], -turn[1]),
        along[1] * unit + vec3(-turn[2], cos, turn[0]),
        along[2] * unit + vec3(turn[1], -turn[0], cos),
    )


@ti.func
def rot_yaw_pitch_roll(yaw, pitch, roll):
    """The 4 x 4 rotation by `yaw` about y, then `pitch` about x, then `roll` about z, each as in `rot_by_axis`."""
    cos, sin = ti.cos(vec3(yaw, pitch, roll)), ti.sin(vec3(yaw, pitch, roll))
    right = vec3(cos[0], 0, -sin[0])
    up = vec3(sin[1] * sin[0], cos[1], sin[1] * cos[0])
    ahead = vec3(cos[1] * sin[0], -sin[1], cos[1] * cos[0])
    return _homogeneous(cos[2] * right + sin[2] * up, cos[2] * up - sin[2] * right, ahead)


@ti.func
def rotation3d(ang_x, ang_y, ang_z):
    """`rot_yaw_pitch_roll` with `ang_z` as the yaw, `ang_x` as the pitch and `ang_y` as the roll, as in Taichi."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)
