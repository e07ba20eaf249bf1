"""Solvers for a `SparseMatrix`. They work on the host in double precision."""

import warnings
from typing import Any

import numpy as np

from .._core import f32
from ..exceptions import TaichiRuntimeError, TaichiTypeError
from ._iterative import ConvergenceWarning
from ._matrix import SparseMatrix, float_type, scipy, shaped_like, vector

# The share of the right-hand side that a solution may leave unexplained.
_RESIDUAL_LIMIT = 1e-3
_EPSILON = np.finfo(np.float64).eps


def _square(matrix: Any) -> Any:
    if not isinstance(matrix, SparseMatrix):
        raise TaichiTypeError(f"the matrix must be a ti.linalg.SparseMatrix, not a {type(matrix).__name__}")
    if matrix.n != matrix.m:
        raise TaichiRuntimeError(f"the matrix must be square, but its shape is {matrix.shape}")
    return matrix._rows


def _norm(values: Any) -> float:
    """Unlike NumPy's, this norm's squares neither underflow nor overflow."""
    return float(scipy().linalg.norm(values, check_finite=False))


def _largest(matrix: Any, axis: int) -> Any:
    """The size of the largest entry of each column or row, or 1 for an empty one."""
    sizes = abs(matrix).max(axis=axis).toarray().ravel()
    return np.where(sizes == 0, 1, sizes)


def _floating_parts(matrix: Any, epsilon: float) -> tuple[Any, Any]:
    """Finds the connected parts whose rows all sum to zero but for rounding, so that a constant may be added to each.

    Returns what rounding left in those sums, and one unknown of each part. Pivots cannot tell such a part from one
    that is only ill-conditioned, since rounding in single precision makes them as large.
    """
    ones = np.ones(matrix.shape[0])
    sums = matrix @ ones
    _, parts = scipy().sparse.csgraph.connected_components(matrix != 0, directed=False)
    floats = ~np.isin(parts, parts[abs(sums) > epsilon * (abs(matrix) @ ones)])
    firsts = np.unique(parts, return_index=True)[1]
    return sums * floats, firsts[floats[firsts]]


class SparseSolver:
    """Factorises a matrix once, to solve for any number of right-hand sides.

    `solver_type` is "LLT" for a symmetric positive definite matrix, "LDLT" for a symmetric one, or "LU" for any.
    """

    def __init__(self, dtype: Any = f32, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in ("LLT", "LDLT", "LU") or ordering not in ("AMD", "COLAMD"):
            raise TaichiRuntimeError(
                f"solver_type must be LLT, LDLT or LU, and ordering AMD or COLAMD, not {solver_type} and {ordering}"
            )
        self.dtype, self._kind, self._ordering = float_type(dtype), solver_type, ordering
        self._factors: Any = None
        self._matrix: Any = None
        self._row_sizes: Any = None
        self._problem = "no matrix has been factorised: call compute() or factorize() first"

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Checks the matrix's shape. The ordering is found by `factorize`."""
        _square(sparse_matrix)

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        """Factorises the matrix as it is now. If it is singular or that fails, `info()` is false."""
        matrix = _square(sparse_matrix).astype(np.float64).tocsc()
        self._factors, self._matrix, self._problem = None, matrix, "the factorisation was interrupted"
        if not np.isfinite(matrix.data).all():
            self._problem = "the matrix holds NaN or infinity"
            return
        if self._kind != "LU" and not scipy().sparse.triu(matrix, 1).count_nonzero():
            # A symmetric matrix may be given by its lower triangle.
            self._matrix = matrix = (matrix + scipy().sparse.tril(matrix, -1).T).tocsc()
        epsilon = float(np.finfo(sparse_matrix.dtype.numpy_name).eps)
        try:
            self._factors, self._problem = self._pin_and_split(epsilon)
        except RuntimeError:
            self._problem = "the matrix is singular"

    def _pin_and_split(self, epsilon: float) -> tuple[Any, str]:
        """The factors, and what is wrong with the matrix, whose entries were rounded to `epsilon`.

        Undetermined unknowns are pinned to zero, which keeps rounding in `b` from swamping the solution.
        """
        sparse, shape = scipy().sparse, self._matrix.shape
        by_column, by_row = _largest(self._matrix, 0), _largest(self._matrix, 1)
        excess, floating = _floating_parts(self._matrix, epsilon)
        self._matrix, self._row_sizes = self._matrix - sparse.diags_array(excess), by_row
        matrix = self._matrix + sparse.csc_array((by_row[floating], (floating, floating)), shape=shape)
        try:
            factors, noise = self._split(matrix), shape[0] * _EPSILON
        except RuntimeError:
            # SuperLU does not say which pivot was exactly zero. A nudge makes it a tiny one.
            matrix = matrix + sparse.diags_array(2 * _EPSILON * np.minimum(by_column, by_row))
            factors, noise = self._split(matrix), _EPSILON**0.5
        # For each column: the row that gave its pivot, and that pivot relative to the entries around it.
        rows = np.argsort(factors.perm_r)[factors.perm_c]
        scales = np.minimum(by_column, by_row[rows])
        pivots = factors.U.diagonal()[factors.perm_c] / scales
        if self._kind == "LLT":
            if (pivots < -max(noise, shape[0] * epsilon)).any() or (factors.perm_r != factors.perm_c).any():
                return None, "the matrix is not positive definite: use solver_type='LDLT' or 'LU'"
            pivots = pivots.clip(min=0)
        free = np.flatnonzero(abs(pivots) <= noise)
        if len(free):
            factors = self._split(matrix + sparse.csc_array((scales[free], (rows[free], free)), shape=shape))
        return factors, "the matrix is singular to working precision" if len(free) or len(floating) else ""

    def _split(self, matrix: Any) -> Any:
        # With pivots on the diagonal, LU is Cholesky's factorisation up to scaling, and their signs tell definiteness.
        return scipy().sparse.linalg.splu(
            matrix.tocsc(),
            permc_spec="MMD_AT_PLUS_A" if self._ordering == "AMD" and self._kind != "LU" else "COLAMD",
            diag_pivot_thresh={"LLT": 0.0, "LDLT": 0.01, "LU": 1.0}[self._kind],
            options={"SymmetricMode": self._kind != "LU"},
        )

    compute = factorize

    def info(self) -> bool:
        """Whether the last factorisation succeeded, and found the matrix regular."""
        return not self._problem

    def solve(self, b: Any) -> Any:
        """The `x` with `A @ x == b`: an ndarray for an ndarray, and a NumPy array for a field or any other array."""
        if self._factors is None:
            raise TaichiRuntimeError(f"cannot solve: {self._problem}")
        wanted = vector(b, self._matrix.shape[0], "b").astype(np.float64)
        x = self._factors.solve(wanted)
        # A singular system may still have solutions, as a pressure equation inside closed walls has.
        # In a regular one, the units of each equation must not matter.
        units = 1 if self._problem else self._row_sizes
        explained = _norm((self._matrix @ x - wanted) / units) <= _RESIDUAL_LIMIT * _norm(wanted / units)
        if not explained and np.isfinite(wanted).all():
            problem = self._problem or "the matrix is singular to working precision"
            raise TaichiRuntimeError(f"cannot solve: {problem}, and b is outside its range")
        return shaped_like(b, x, self.dtype)


class SparseCG:
    """Conjugate gradients with Jacobi's preconditioner, for a symmetric positive definite matrix.

    It starts from `x0`, and stops when the residual's norm is `atol` times that of `b`.
    """

    def __init__(self, A: SparseMatrix, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6) -> None:
        matrix = _square(A)
        self.dtype, self._matrix, self._limit, self._tolerance = A.dtype, matrix.astype(np.float64), max_iter, atol
        self._b = vector(b, A.n, "b").astype(np.float64)
        self._x0 = np.zeros(A.n) if x0 is None else vector(x0, A.n, "x0").astype(np.float64)

    def solve(self) -> tuple[Any, bool]:
        """The solution as a NumPy array, and whether it converged. If not, there is also a warning."""
        sparse, diagonal = scipy().sparse, self._matrix.diagonal()
        jacobi = sparse.diags_array(1 / np.where(diagonal == 0, 1, diagonal))
        # SciPy squares its vectors, so they are measured in a unit in which that is safe.
        unit = _norm(self._b) or 1.0
        with np.errstate(all="ignore"):
            x, _ = sparse.linalg.cg(
                self._matrix, self._b / unit, self._x0 / unit, rtol=self._tolerance, maxiter=self._limit, M=jacobi
            )
            x = x * unit
            converged = _norm(self._matrix @ x - self._b) / unit <= self._tolerance
        if not converged:
            warnings.warn(f"SparseCG did not converge in {self._limit} iterations", ConvergenceWarning, stacklevel=2)
        return x.astype(self.dtype.numpy_name), converged
