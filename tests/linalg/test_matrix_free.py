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
