import functools
import itertools

import fieldnote as ti
import numpy as np
import pytest

precisions = pytest.mark.parametrize("dt", ["f32", "f64"])
sizes = pytest.mark.parametrize("n", [2, 3])
NUMPY = {"f32": np.float32, "f64": np.float64}


@pytest.fixture(autouse=True)
def engine():
    ti.init(arch=ti.cpu)


@functools.cache
def matrices(n, dt, symmetric=False):
    """Random matrices, all with entries -1, 0 and 1, and ones with repeated, close, tiny and zero spectra."""
    rng = np.random.default_rng(n)
    spectra = np.array(
        list(itertools.product([0, 1e-20, 1e-9, 1e-4, 0.5**0.5, 1, 1 + 3e-7, 1 + 1e-12, -1, 3], repeat=n))
    )
    diagonal = spectra[:, None] * np.eye(n)
    left, right = np.linalg.qr(rng.normal(size=(2, len(spectra), n, n))).Q
    every = np.concatenate(
        [
            rng.normal(size=(2000, n, n)),
            np.array(list(itertools.product([-1, 0, 1], repeat=n * n))).reshape(-1, n, n),
            np.eye(n) + rng.normal(size=(2000, n, n)) * 10.0 ** rng.uniform(-25, 0, (2000, 1, 1)),
            diagonal,
            left @ diagonal @ transposed(left if symmetric else right),
        ]
    )
    extreme = 1e30 if dt == "f32" else 1e250
    every = np.concatenate([every, every[:50] * extreme, every[:50] / extreme])
    return ((every + transposed(every)) / 2 if symmetric else every).astype(NUMPY[dt])


def transposed(stack):
    return stack.swapaxes(-1, -2)


def apply(routine, dt, inputs, *shapes):
    """Runs `routine` on each matrix and returns its results, which have the given shapes, in double precision."""
    dtype, (count, n, m) = getattr(ti, dt), inputs.shape
    source = ti.Matrix.field(n, m, dtype, count)
    source.from_numpy(inputs)
    outputs = [(ti.Matrix if len(shape) == 2 else ti.Vector).field(*shape, dtype, count) for shape in shapes]

    @ti.kernel
    def run():
        for i in source:
            results = routine(source[i], dtype)
            for k in ti.static(range(len(outputs))):
                outputs[k][i] = results[k]

    run()
    return [output.to_numpy().astype(np.float64) for output in outputs]


def assert_close(found, expected, dt, relative_to=None):
    """Within a few roundings of the largest entry of each matrix in `relative_to`."""
    error = np.abs(found - expected).reshape(len(found), -1).max(axis=1)
    size = 1 if relative_to is None else np.abs(relative_to).max(axis=(1, 2)).astype(np.float64)
    good = error <= 24 * float(np.finfo(NUMPY[dt]).eps) * size
    assert good.all(), f"{(~good).sum()} are off, the first at {good.argmin()} by {error[good.argmin()]}"


@sizes
@precisions
def test_svd(n, dt):
    a = matrices(n, dt)
    u, s, v = apply(ti.svd, dt, a, *[(n, n)] * 3)
    values = np.diagonal(s, axis1=1, axis2=2)
    assert_close(u @ s @ transposed(v), a, dt, a)
    assert_close(transposed(u) @ u, np.eye(n), dt)
    assert_close(transposed(v) @ v, np.eye(n), dt)
    assert (s == values[:, None] * np.eye(n)).all()
    assert (values[:, :-1] >= abs(values[:, 1:])).all()
    assert (np.linalg.det(v) > 0).all()
    assert (np.linalg.det(u) > 0).all() if n == 3 else (values >= 0).all()


@sizes
def test_the_identity_has_identities_as_factors(n):
    identity = np.eye(n, dtype=np.float32)[None]
    for factor in apply(ti.svd, "f32", identity, *[(n, n)] * 3):
        assert_close(factor, identity, "f32")
    assert_close(apply(ti.sym_eig, "f32", identity, (n,), (n, n))[1], identity, "f32")


@sizes
def test_nan_is_not_hidden(n):
    a = np.where(np.eye(n * n), np.nan, np.eye(n).ravel()).reshape(-1, n, n).astype(np.float32)
    assert np.isnan(apply(ti.svd, "f32", a, *[(n, n)] * 3)[1][:, 0, 0]).all()
    assert np.isnan(apply(ti.sym_eig, "f32", a, (n,), (n, n))[0]).all()


@sizes
@precisions
def test_polar_decompose(n, dt):
    a = matrices(n, dt)
    r, s = apply(ti.polar_decompose, dt, a, (n, n), (n, n))
    assert_close(r @ s, a, dt, a)
    assert_close(transposed(r) @ r, np.eye(n), dt)
    assert (s == transposed(s)).all()
    stretches = np.linalg.eigvalsh(s)[:, ::-1]
    if n == 3:
        assert (np.linalg.det(r) > 0).all()
        stretches[:, 2] = abs(stretches[:, 2])
    assert_close(stretches, -np.sort(-abs(stretches)), dt, a)


@sizes
@precisions
def test_sym_eig(n, dt):
    a = matrices(n, dt, symmetric=True)
    values, vectors = apply(ti.sym_eig, dt, a, (n,), (n, n))
    ascending = values if n == 3 else values[:, ::-1]
    assert_close(vectors * values[:, None] @ transposed(vectors), a, dt, a)
    assert_close(transposed(vectors) @ vectors, np.eye(n), dt)
    assert (np.diff(ascending) >= 0).all()


@precisions
def test_eig(dt):
    a = matrices(2, dt)
    values, vectors = apply(ti.eig, dt, a, (2, 2), (4, 2))
    assert (values[:, 0] >= values[:, 1]).all()
    values, vectors = values @ [1, 1j], vectors[:, 0::2] + 1j * vectors[:, 1::2]
    assert_close(a @ vectors, vectors * values[:, None], dt, a)
    assert_close(values.sum(axis=1), np.trace(a, axis1=1, axis2=2), dt, a)
    assert_close(np.linalg.norm(vectors, axis=1), 1, dt)
    diagonal = (a[:, 0, 1] == 0) & (a[:, 1, 0] == 0)
    assert_close(abs(np.linalg.det(vectors[diagonal])), 1, dt)


@pytest.mark.parametrize("n", [2, 3, 4])
@precisions
def test_solve_pivots(n, dt):
    @ti.func
    def solve(system, dtype: ti.template()):
        return (ti.solve(system[:, :n], system[:, n], dtype),)

    systems = np.random.default_rng(0).choice([0, 0, 1e-12, 1, -2, 3], (3000, n, n + 1)).astype(NUMPY[dt])
    systems = systems[abs(np.linalg.det(systems[..., :n])) > 0.5]
    (x,) = apply(solve, dt, systems, (n,))
    assert_close(systems[..., :n] @ x[..., None], systems[..., n:], dt, systems * (1 + abs(x[..., None])))


def test_randn_is_standard_normal():
    samples = ti.field(ti.f32, 200_000)

    @ti.kernel
    def draw():
        for i in samples:
            samples[i] = ti.randn()

    draw()
    moments = [np.mean(samples.to_numpy() ** k) for k in (1, 2, 3, 4)]
    assert moments == pytest.approx([0, 1, 0, 3], abs=0.1)


def test_a_wrong_size_is_named():
    @ti.kernel
    def run():
        ti.svd(ti.Matrix.identity(ti.f32, 4))

    with pytest.raises(Exception, match=r"ti.svd takes a 2 x 2 or 3 x 3 matrix, got shape \(4, 4\)"):
        run()
