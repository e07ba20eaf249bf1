"""The solvers that only multiply by the matrix."""

import fieldnote as ti
import numpy as np
import pytest
from fieldnote.linalg import ConvergenceWarning, LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG

pytestmark = pytest.mark.usefixtures("arch")
N = 40


def ring(centre, left, annotation):
    @ti.kernel
    def multiply(v: annotation, product: annotation):
        for i in v:
            product[i] = centre * v[i] - left * v[(i - 1) % N] - v[(i + 1) % N]

    return LinearOperator(multiply), centre * np.eye(N) - left * np.roll(np.eye(N), -1, 1) - np.roll(np.eye(N), 1, 1)


@pytest.mark.parametrize(("solve", "left"), [(MatrixFreeCG, 1.0), (MatrixFreeBICGSTAB, 1.5)])
@pytest.mark.parametrize("storage", ["field", "vectors", "ndarray"])
def test_solutions_agree_with_numpy(solve, left, storage):
    A, dense = ring(3.0, left, ti.types.ndarray() if storage == "ndarray" else ti.template())
    make = {"field": lambda: ti.field(ti.f64, N), "vectors": lambda: ti.math.vec2.field(shape=N)}
    b, x = (make.get(storage, lambda: ti.ndarray(ti.f32, N))() for _ in range(2))
    b.from_numpy(np.random.default_rng(0).normal(size=b.to_numpy().shape))
    x.fill(1)
    assert solve(A, b, x, tol=1e-6)
    assert np.allclose(x.to_numpy(), np.linalg.solve(dense, b.to_numpy()), atol=1e-4)


@pytest.mark.parametrize("solve", [MatrixFreeCG, MatrixFreeBICGSTAB])
def test_failures_are_reported(solve):
    b, x = ti.field(float, N), ti.field(float, N)
    assert solve(ring(2.1, 1.0, ti.template())[0], b, x)
    b[3] = 1
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        assert not solve(ring(2.1, 1.0, ti.template())[0], b, x, maxiter=2)
    before = x.to_numpy()
    with pytest.warns(ConvergenceWarning, match="broke down"):
        assert not solve(LinearOperator(lambda v, product: product.fill(0)), b, x)
    assert np.array_equal(x.to_numpy(), before)
    with pytest.raises(ti.TaichiRuntimeError, match="Dimension mismatch"):
        solve(LinearOperator(print), b, ti.field(float, N + 1))


@pytest.mark.parametrize("solve", [MatrixFreeCG, MatrixFreeBICGSTAB])
@pytest.mark.parametrize(("dtype", "size"), [(ti.f32, 1e-25), (ti.f32, 1e25), (ti.f64, 1e-200)])
def test_sizes_whose_squares_do_not_fit_are_solved(solve, dtype, size):
    (A, dense), wanted = ring(3.0, 1.0, ti.template()), np.sin(np.arange(N))
    b, x = ti.field(dtype, N), ti.field(dtype, N)
    b.from_numpy(dense @ wanted * size)
    assert solve(A, b, x, tol=1e-6 * size)
    assert np.allclose(x.to_numpy() / size, wanted, atol=1e-4)


def test_what_cannot_be_solved_as_given_is_refused():
    A, b, x = ring(3.0, 1.0, ti.template())[0], ti.field(float, N), ti.field(float)
    with pytest.raises(ti.TaichiTypeError, match="LinearOperator"):
        MatrixFreeCG(A._matvec, b, b)
    with pytest.raises(ti.TaichiRuntimeError, match="Offset mismatch"):
        MatrixFreeCG(A, b, ti.field(float, N, offset=-1))
    ti.root.pointer(ti.i, N).place(x)
    b[3] = 6
    with pytest.raises(ti.TaichiRuntimeError, match="active cells of x"):
        MatrixFreeCG(A, b, x)
    x[3] = 1
    assert MatrixFreeCG(A, b, x) and x[3] == pytest.approx(2)
