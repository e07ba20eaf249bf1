"""Sparse matrices, and solvers for linear systems. All but the matrix-free solvers need SciPy."""

from ._builder import SparseMatrixBuilder
from ._iterative import ConvergenceWarning, LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from ._matrix import SparseMatrix
from ._solvers import SparseCG, SparseSolver

__all__ = [
    "ConvergenceWarning", "LinearOperator", "MatrixFreeBICGSTAB", "MatrixFreeCG", "SparseCG", "SparseMatrix",
    "SparseMatrixBuilder", "SparseSolver",
]  # fmt: skip
