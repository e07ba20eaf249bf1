"""Vector and matrix types and functions in the manner of GLSL, for use in kernels."""

from math import e, inf, nan, pi

from fieldnote import acos, asin, atan2, ceil, cos, exp, floor, log, max, min, pow, round, sin, sqrt, tan, tanh
from fieldnote._core import clz, popcnt

from ._complex import cconj, cdiv, cexp, cinv, clog, cmul, cpow, csqrt
from ._elementwise import clamp, degrees, fract, isinf, isnan, log2, mix, mod, radians, sign, smoothstep, step
from ._geometry import cross, determinant, distance, dot, eye, inverse, length, normalize, reflect, refract, vdir
from ._transforms import rot_by_axis, rot_yaw_pitch_roll, rotation2d, rotation3d, scale, translate
from ._types import ivec2, ivec3, ivec4, mat2, mat3, mat4, uvec2, uvec3, uvec4, vec2, vec3, vec4

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos", "cpow", "cross",
    "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor", "fract", "inf", "inverse",
    "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2", "mat3", "mat4", "max", "min", "mix",
    "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians", "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll",
    "rotation2d", "rotation3d", "round", "scale", "sign", "sin", "smoothstep", "sqrt", "step", "tan", "tanh",
    "translate", "uvec2", "uvec3", "uvec4", "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip
