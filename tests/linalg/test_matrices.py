"""Building sparse matrices in kernels, computing with them, and solving."""

import fieldnote as ti
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from fieldnote.linalg import ConvergenceWarning, SparseCG, SparseMatrix, SparseMatrixBuilder, SparseSolver

pytestmark = pytest.mark.usefixtures("arch")


@ti.kernel
def add_springs(builder: ti.types.sparse_matrix_builder(), count: int, stiffness: float):
    for i in range(count):
        for a, b in ti.static(ti.ndrange(2, 2)):
            if ti.static(a == b):
                builder[i + a, i + b] += stiffness
            else:
                builder[i + a, i + b] -= stiffness


def chain(n):
    """The stiffness of a free chain, which is singular."""
    return np.diag([1.0, *[2.0] * (n - 2), 1.0]) - np.eye(n, k=1) - np.eye(n, k=-1)


def test_a_builder_sums_additions_and_is_then_empty():
    builder = SparseMatrixBuilder(50, 50, max_num_triplets=400)
    add_springs(builder, 49, 1)
    add_springs(builder, 49, 2)
    assert np.array_equal(builder.build().to_numpy(), 3 * chain(50))
    assert not builder.build().to_numpy().any()


def test_a_builder_reports_misuse():
    builder = SparseMatrixBuilder(4, 4, max_num_triplets=16)
    add_springs(builder, 5, 1)
    with pytest.raises(ti.TaichiRuntimeError, match="added 20 triplets .* max_num_triplets=16"):
        builder.build()
    add_springs(builder, 4, 1)
    with pytest.raises(IndexError, match=r"outside a sparse matrix of shape \(4, 4\)"):
        builder.build()
    with pytest.raises(ti.TaichiRuntimeTypeError, match="`builder` must be"):
        add_springs(ti.field(float, (4, 4)), 1, 1)

    @ti.kernel
    def scale():
        builder[0, 0] *= 2

    @ti.kernel
    def assign():
        builder[0, 0] = 2

    for kernel in (scale, assign):
        with pytest.raises(ti.TaichiSyntaxError, match="only takes"):
            kernel()


def test_arithmetic_agrees_with_dense_matrices(tmp_path):
    a, b = (scipy.sparse.random(6, 6, 0.4, random_state=seed).toarray() for seed in (1, 2))
    A, B = SparseMatrix.from_scipy(a), SparseMatrix.from_scipy(scipy.sparse.coo_matrix(b))
    for got, wanted in [
        (A + B, a + b),
        (A * B, a * b),
        (A @ B.transpose(), a @ b.T),
        (np.float32(2) * A - B, 2 * a - b),
    ]:
        assert np.allclose(got.to_scipy().toarray(), wanted)
    v = ti.ndarray(float, 6)
    v.from_numpy(np.arange(6))
    assert np.allclose((A @ v).to_numpy(), a @ np.arange(6))
    A[5, 0] = a[5, 0] = 7
    A.mmwrite(tmp_path / "a b.mtx")
    assert np.allclose(scipy.io.mmread(tmp_path / "a b.mtx").toarray(), a)
    with pytest.raises(IndexError):
        A[-1, 0]
    with pytest.raises(ti.TaichiRuntimeError, match="Dimension mismatch"):
        A @ np.ones(5)


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_factorisations_solve_and_report_singular_matrices(kind):
    scales = np.logspace(-12, 12, 9) if kind == "LLT" else np.ones(9)
    a, x = np.diag(scales**0.25) @ (chain(9) + np.eye(9)) @ np.diag(scales**0.25), np.arange(1.0, 10) / scales**0.25
    solver = SparseSolver(ti.f64, kind)
    for given in [a] if kind == "LU" else [a, np.tril(a)]:
        solver.compute(SparseMatrix.from_scipy(given))
        assert solver.info()
        assert np.allclose(solver.solve(a @ x), x)
    for singular in (np.diag([1.0] * 8 + [0.0]), chain(9), chain(9) * 0.1):
        solver.compute(SparseMatrix.from_scipy(singular))
        assert not solver.info()
        with pytest.raises(ti.TaichiRuntimeError, match="singular"):
            solver.solve(np.ones(9))


def test_only_cholesky_needs_a_definite_matrix():
    A = SparseMatrix.from_scipy(np.array([[0.0, 2], [2, -1]]))
    cholesky, symmetric = SparseSolver(), SparseSolver(solver_type="LDLT")
    cholesky.compute(A)
    symmetric.compute(A)
    assert symmetric.solve([2, 1]).tolist() == [1, 1]
    with pytest.raises(ti.TaichiRuntimeError, match="not positive definite"):
        cholesky.solve([2, 1])


def test_conjugate_gradients_say_whether_they_converged():
    a = chain(40) + 0.01 * np.eye(40)
    A, b = SparseMatrix.from_scipy(a), a @ np.sin(np.arange(40))
    x, converged = SparseCG(A, b, max_iter=100, atol=1e-10).solve()
    assert converged
    assert np.allclose(x, np.sin(np.arange(40)))
    x, converged = SparseCG(A, b * 1e-200, max_iter=100, atol=1e-10).solve()
    assert converged
    assert np.allclose(x * 1e200, np.sin(np.arange(40)))
    with pytest.warns(ConvergenceWarning):
        assert not SparseCG(A, b, max_iter=2).solve()[1]


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
@pytest.mark.parametrize("dtype", [ti.f32, ti.f64])
@pytest.mark.parametrize("c", [1, 0.1, 0.7, 0.9, 1 / 3])
def test_pressure_inside_closed_walls_is_solved_where_it_can_be(kind, dtype, c):
    solver, grids = SparseSolver(dtype, kind), [scipy.sparse.kronsum(chain(n), chain(n)) for n in (4, 16)]
    for a in (chain(10), *grids, scipy.sparse.block_diag([*grids, [[0]], [[1]], chain(3)])):
        solver.compute(SparseMatrix.from_scipy(a * c, dtype))
        assert not solver.info()
        b = (c * a @ np.random.default_rng(0).random(a.shape[0])).astype(np.float32)
        assert np.allclose(c * a @ solver.solve(b), b, atol=1e-4)
        with pytest.raises(ti.TaichiRuntimeError, match="outside its range"):
            solver.solve(np.eye(len(b))[0])


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_a_pivot_of_exactly_zero_is_pinned(kind):
    a, solver = abs(chain(10)), SparseSolver(ti.f64, kind)
    solver.compute(SparseMatrix.from_scipy(a))
    assert not solver.info()
    assert np.allclose(a @ solver.solve(a @ np.arange(10)), a @ np.arange(10))
    with pytest.raises(ti.TaichiRuntimeError, match="outside its range"):
        solver.solve(np.eye(10)[0] * 1e-200)


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_an_ill_conditioned_matrix_is_not_taken_for_a_singular_one(kind):
    n, solver = 20_000, SparseSolver(ti.f32, kind)
    a = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    solver.compute(SparseMatrix.from_scipy(a, ti.f32))
    assert solver.info()
    assert np.allclose(solver.solve(np.ones(n)), np.arange(1, n + 1) * np.arange(n, 0, -1) / 2)
    solver.compute(SparseMatrix.from_scipy(chain(50) + 2**-20 * np.eye(50), ti.f32))
    assert solver.info()
    assert np.allclose(solver.solve(np.ones(50)), 2**20)
