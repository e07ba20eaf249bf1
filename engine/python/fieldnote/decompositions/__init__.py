"""Factorisations of small matrices, and normal random numbers, for use in kernels.

All are closed forms without loops or branches, so every SIMD lane does the same work and the code is small. `dt` is
the precision of the work and of the result, by default `default_fp`.
"""

from typing import Any

import fieldnote as ti

from . import _plane, _space
from ._elimination import eliminate
from ._normal import standard_normal

__all__ = ["eig", "polar_decompose", "randn", "solve", "svd", "sym_eig"]


def _precision(dt: Any) -> Any:
    if dt is None or dt is float:
        return ti.cfg.default_fp
    if dt != ti.f32 and dt != ti.f64:
        raise TypeError(f"dt must be ti.f32 or ti.f64, got {dt}")
    return dt


def _size(name: str, A: Any, sizes: tuple[int, ...]) -> int:
    shape = (A.n, A.m)[: A.ndim]
    if shape not in [(n, n) for n in sizes]:
        raise ValueError(f"ti.{name} takes a {' or '.join([f'{n} x {n}' for n in sizes])} matrix, got shape {shape}")
    return int(shape[0])


def svd(A: Any, dt: Any = None) -> Any:
    """Returns `U, S, V` with `A = U @ S @ V.transpose()`, for a 2 x 2 or 3 x 3 matrix.

    `S` is diagonal, largest first, and `V` is a rotation. If the determinant of `A` is negative, then in two
    dimensions `U` is a reflection; in three, `U` is a rotation and `S[2, 2]` is negative.
    """
    routine = _plane.svd if _size("svd", A, (2, 3)) == 2 else _space.svd
    return routine(A, _precision(dt))


def polar_decompose(A: Any, dt: Any = None) -> Any:
    """Returns an orthogonal `R` and a symmetric `S` with `A = R @ S`, for a 2 x 2 or 3 x 3 matrix.

    `R` is a rotation, except for a 2 x 2 matrix with a negative determinant.
    """
    if A.n not in (2, 3):
        raise ValueError("Polar decomposition only supports 2D and 3D matrices.")
    routine = _plane.polar if _size("polar_decompose", A, (2, 3)) == 2 else _space.polar
    return routine(A, _precision(dt))


def sym_eig(A: Any, dt: Any = None) -> Any:
    """Returns the eigenvalues of a symmetric 2 x 2 or 3 x 3 matrix, and orthonormal eigenvectors as columns.

    As in Taichi, the largest comes first in two dimensions and last in three.
    """
    routine = _plane.sym_eig if _size("sym_eig", A, (2, 3)) == 2 else _space.sym_eig
    return routine(A, _precision(dt))


def eig(A: Any, dt: Any = None) -> Any:
    """Returns the complex eigenvalues of a 2 x 2 matrix as rows, and unit eigenvectors as columns of a 4 x 2 matrix.

    Each complex number is a real part and then an imaginary one. The eigenvalue with the larger part comes first.
    """
    _size("eig", A, (2,))
    return _plane.eig(A, _precision(dt))


def solve(A: Any, b: Any, dt: Any = None) -> Any:
    """Returns `x` with `A @ x = b`, for a 2 x 2, 3 x 3 or 4 x 4 matrix.

    A singular matrix gives infinities or NaN, and an error with `debug=True`.
    """
    if _size("solve", A, (2, 3, 4)) != b.n:
        raise ValueError(f"ti.solve got a {A.n} x {A.n} matrix and a vector of {b.n}")
    return eliminate(A, b, _precision(dt))


def randn(dt: Any = None) -> Any:
    """Returns a random number from the normal distribution with mean 0 and variance 1."""
    return standard_normal(_precision(dt))
