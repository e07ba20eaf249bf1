"""GLSL's type names. Their elements follow `default_fp` and `default_ip`."""

from fieldnote import _core, types

vec2, vec3, vec4 = (types.vector(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (types.vector(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (types.vector(n, _core.default_uint) for n in (2, 3, 4))
mat2, mat3, mat4 = (types.matrix(n, n, float) for n in (2, 3, 4))
