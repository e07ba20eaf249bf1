"""Solvers for a `SparseMatrix`. They work on the host in double precision."""

import functools
import warnings
from typing import Any

import numpy as np

from .._core import f32
from ..exceptions import TaichiRuntimeError, TaichiTypeError
from ._iterative import ConvergenceWarning
from ._matrix import SparseMatrix, float_type, scipy, shaped_like, vector

# The share of the right-hand side that a solution may leave unexplained, if the factors are in doubt.
_RESIDUAL_LIMIT = 1e-3


def _square(matrix: Any) -> Any:
    if not isinstance(matrix, SparseMatrix):
        raise TaichiTypeError(f"the matrix must be a ti.linalg.SparseMatrix, not a {type(matrix).__name__}")
    if matrix.n != matrix.m:
        raise TaichiRuntimeError(f"the matrix must be square, but its shape is {matrix.shape}")
    return matrix._rows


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
        self._problem = "no matrix has been factorised: call compute() or factorize() first"

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Checks the matrix's shape. The ordering is found by `factorize`."""
        _square(sparse_matrix)

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        """Factorises the matrix as it is now. If that fails, `info()` is false and `solve` raises."""
        matrix = _square(sparse_matrix).astype(np.float64).tocsc()
        self._factors, self._matrix, self._problem = None, matrix, "the factorisation was interrupted"
        if not np.isfinite(matrix.data).all():
            self._problem = "the matrix holds NaN or infinity"
            return
        if self._kind != "LU" and not scipy().sparse.triu(matrix, 1).count_nonzero():
            # A symmetric matrix may be given by its lower triangle.
            self._matrix = matrix = (matrix + scipy().sparse.tril(matrix, -1).T).tocsc()
        # With pivots on the diagonal, LU is Cholesky's factorisation up to scaling, and their signs tell definiteness.
        threshold = {"LLT": 0.0, "LDLT": 0.01, "LU": 1.0}[self._kind]
        order = "MMD_AT_PLUS_A" if self._ordering == "AMD" and self._kind != "LU" else "COLAMD"
        split = functools.partial(
            scipy().sparse.linalg.splu,
            permc_spec=order,
            diag_pivot_thresh=threshold,
            options={"SymmetricMode": self._kind != "LU"},
        )
        try:
            factors = split(matrix)
            # For each column: its pivot, the row that gave it, and the size below which it is only rounding.
            pivots, rows = factors.U.diagonal()[factors.perm_c], np.argsort(factors.perm_r)[factors.perm_c]
            by_column, by_row = (abs(matrix).max(axis=axis).toarray().ravel() for axis in (0, 1))
            scales = np.minimum(by_column, by_row[rows])
            noise = len(pivots) * np.finfo(np.float64).eps * scales
            if self._kind == "LLT" and ((pivots < -noise).any() or (factors.perm_r != factors.perm_c).any()):
                self._problem = "the matrix is not positive definite: use solver_type='LDLT' or 'LU'"
                return
            free = np.flatnonzero(abs(pivots) <= noise)
            if len(free):
                # Pinning the undetermined unknowns to zero keeps rounding in `b` from swamping the solution.
                pins = scipy().sparse.csc_array((scales[free], (rows[free], free)), shape=matrix.shape)
                factors = split(matrix + pins)
        except RuntimeError:
            self._problem = "the matrix is singular"
            return
        self._factors, self._problem = factors, "the matrix is singular to working precision" if len(free) else ""

    compute = factorize

    def info(self) -> bool:
        """Whether the last factorisation succeeded, and found the matrix regular."""
        return not self._problem

    def solve(self, b: Any) -> Any:
        """The `x` with `A @ x == b`: an ndarray for an ndarray, and a NumPy array for a field or any other array."""
        if self._factors is None:
            raise TaichiRuntimeError(f"cannot solve: {self._problem}")
        wanted = vector(b, self._matrix.shape[0], "b").astype(np.float64)
        x = self._factors.solve(wanted).astype(self.dtype.numpy_name)
        # A singular system may still have solutions, as a pressure equation inside closed walls has.
        if self._problem and not np.linalg.norm(self._matrix @ x - wanted) <= _RESIDUAL_LIMIT * np.linalg.norm(wanted):
            raise TaichiRuntimeError(f"cannot solve: {self._problem}, and b is outside its range")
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
        with np.errstate(all="ignore"):
            x, _ = sparse.linalg.cg(
                self._matrix, self._b, self._x0, rtol=self._tolerance, maxiter=self._limit, M=jacobi
            )
            residual = np.linalg.norm(self._matrix @ x - self._b)
        converged = bool(residual <= self._tolerance * np.linalg.norm(self._b))
        if not converged:
            warnings.warn(f"SparseCG did not converge in {self._limit} iterations", ConvergenceWarning, stacklevel=2)
        return x.astype(self.dtype.numpy_name), converged
