import fieldnote as ti
import fieldnote.math as tm
import numpy as np
import pytest

RNG = np.random.default_rng(0)
X, Y, Z = RNG.normal(size=(3, 40, 3)).astype(np.float32)
SPECIAL = np.array([[0, np.inf, -np.inf], [np.nan, -1e38, 2]], np.float32)
W = np.concatenate([X[:, :2], [[-4, 0], [4, 0], [0, -2], [-1e4, 1e-2]]]).astype(np.float32)


@pytest.fixture(autouse=True)
def engine():
    ti.init(arch=ti.cpu)


def field(shape):
    count, *element = shape
    return [ti.field, ti.Vector.field, ti.Matrix.field][len(element)](*element, ti.f32, count)


def check(function, arguments, expected):
    """Applies `function` in a kernel along the first axis of the arguments."""
    inputs, output = [field(argument.shape) for argument in arguments], field(expected.shape)
    for target, argument in zip(inputs, arguments, strict=True):
        target.from_numpy(argument.astype(np.float32))

    @ti.kernel
    def run():
        for i in output:
            output[i] = function(*[inputs[k][i] for k in ti.static(range(len(inputs)))])

    run()
    np.testing.assert_allclose(output.to_numpy(), expected, rtol=2e-4, atol=2e-5)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def smoothstep(share):
    return np.polyval([-2, 3, 0, 0], np.clip(share, 0, 1))


MATRICES = np.stack([X, Y, Z], axis=1) + 4 * np.eye(3)
CASES = {
    "mix": ([X, Y, Z[:, 0]], X + (Y - X) * Z[:, :1]),
    "clamp": ([X, -abs(Y), abs(Z)], np.clip(X, -abs(Y), abs(Z))),
    "step": ([X.round(), Y.round()], Y.round() >= X.round()),
    "smoothstep": ([Y - 1, Y + 1, X], smoothstep((X - Y + 1) / 2)),
    "fract": ([X], X % 1),
    "mod": ([X, Y], X % Y),
    "sign": ([X.round()], np.sign(X.round())),
    "log2": ([abs(X)], np.log2(abs(X))),
    "degrees": ([X], np.degrees(X)),
    "radians": ([X], np.radians(X)),
    "isnan": ([SPECIAL], np.isnan(SPECIAL)),
    "isinf": ([SPECIAL], np.isinf(SPECIAL)),
    "dot": ([X, Y], (X * Y).sum(axis=1)),
    "cross": ([X, Y], np.cross(X, Y)),
    "length": ([X], np.linalg.norm(X, axis=1)),
    "distance": ([X, Y], np.linalg.norm(X - Y, axis=1)),
    "normalize": ([X], unit(X)),
    "reflect": ([X, np.tile([0, 1, 0], (40, 1))], X * [1, -1, 1]),
    "determinant": ([MATRICES], np.linalg.det(MATRICES)),
    "inverse": ([MATRICES], np.linalg.inv(MATRICES)),
    "vdir": ([X[:, 0]], np.stack([np.cos(X[:, 0]), np.sin(X[:, 0])], axis=1)),
    "rotation2d": ([np.array([np.pi / 2])], np.array([[[0, -1], [1, 0]]])),
    "scale": (list(X.T), np.array([np.diag([*x, 1]) for x in X])),
    "translate": (list(X.T), np.array([np.eye(4) + np.outer([*x, 0], [0, 0, 0, 1]) for x in X])),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    check(getattr(tm, name), *CASES[name])


def test_refraction_follows_snells_law():
    angles = np.linspace(0, 1.5, 20)
    incoming, sines = np.stack([np.sin(angles), -np.cos(angles)], axis=1), 1.5 * np.sin(angles)
    outgoing = np.stack([sines, -np.sqrt(abs(1 - sines**2))], axis=1) * (sines < 1)[:, None]
    check(tm.refract, [incoming, np.tile([0, 1], (20, 1)), np.full(20, 1.5)], outgoing)


def clockwise(axis, angle):
    generator = np.zeros((4, 4))
    generator[:3, :3] = np.cross(axis / np.linalg.norm(axis), np.eye(3))
    return np.eye(4) + np.sin(angle) * generator + (1 - np.cos(angle)) * generator @ generator


def test_rotations():
    check(
        tm.rot_by_axis, [X, Y[:, 0]], np.array([clockwise(axis, angle) for axis, angle in zip(X, Y[:, 0], strict=True)])
    )
    x, y, z = np.eye(3)
    euler = np.array([clockwise(z, roll) @ clockwise(x, pitch) @ clockwise(y, yaw) for yaw, pitch, roll in X])
    check(tm.rot_yaw_pitch_roll, list(X.T), euler)
    check(tm.rotation3d, list(X.T[[1, 2, 0]]), euler)


def test_complex_functions():
    def pairs(z):
        return np.stack([z.real, z.imag], axis=1)

    z, other = W @ [1, 1j], W[::-1] @ [1, 1j]
    unary = {tm.cconj: np.conj, tm.cinv: np.reciprocal, tm.csqrt: np.sqrt, tm.cexp: np.exp, tm.clog: np.log}
    for function, reference in unary.items():
        check(function, [W], pairs(reference(z)))
    check(tm.cmul, [W, W[::-1]], pairs(z * other))
    check(tm.cdiv, [W, W[::-1]], pairs(z / other))
    check(tm.cpow, [X[:, :2], Y[:, 0]], pairs(z[:40] ** Y[:, 0]))
    check(tm.csqrt, [np.zeros((1, 2))], np.zeros((1, 2)))
