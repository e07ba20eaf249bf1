"""Solvers that need only the product of the matrix with a vector. They run on the device."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fieldnote as ti

from .._derivatives import refuse_if_recording
from ..exceptions import TaichiRuntimeError, TaichiTypeError
from ._matrix import float_type


class ConvergenceWarning(RuntimeWarning):
    """An iterative solver stopped short of its tolerance."""


class LinearOperator:
    """A matrix, given by a kernel or function `matvec_kernel(x, Ax)` that writes the product to `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], object]) -> None:
        self._matvec = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        """Stores the operator's product with `x` in `Ax`."""
        if x.shape != Ax.shape:
            raise TaichiRuntimeError(f"Dimension mismatch: x has shape {x.shape}, and Ax {Ax.shape}")
        self._matvec(x, Ax)


@ti.func
def _dot(a: Any, b: Any) -> Any:
    return (a * b).sum()


@ti.kernel
def _count_nonzero(values: ti.template(), cells: ti.template()) -> ti.i64:  # type: ignore[valid-type]
    count = ti.i64(0)
    for at in ti.grouped(cells):
        if any(values[at] != 0):
            count += 1
    return count


@functools.cache
def _system(real: Any) -> Any:
    """The class of systems in one precision. Each kernel does all the work that lies between two products."""

    class System:
        # The residual, the direction, their products with the matrix, and BiCGSTAB's first residual.
        r: Any
        p: Any
        Ar: Any
        Ap: Any
        shadow: Any

        def __init__(self, b: Any, x: Any, extra: str) -> None:
            self.b, self.x = b, x
            vars(self).update({name: x._sibling() for name in ["r", "p", "Ap", *extra.split()]})

        @ti.kernel
        def largest(self) -> real:
            """The size of the residual's largest component."""
            peak = real(0.0)
            for at in ti.grouped(self.x):
                ti.atomic_max(peak, ti.abs(self.r[at]).max())
            return peak

        @ti.kernel
        def start(self, scale: real) -> real:
            """Given `Ap = A x`, makes the scaled residual the first direction, and returns its square."""
            square = real(0.0)
            for at in ti.grouped(self.x):
                r = (self.b[at] - self.Ap[at]) * scale
                self.r[at], self.p[at] = r, r
                square += _dot(r, r)
            return square

        @ti.kernel
        def descend(self, before: real, unit: real) -> real:
            """One step of conjugate gradients. Returns the residual's square, or -1 if there is no step to take."""
            curvature, after = real(0.0), real(0.0)
            for at in ti.grouped(self.x):
                curvature += _dot(self.p[at], self.Ap[at])
            alpha = before / curvature if ti.abs(curvature) > 0 else real(0.0)
            for at in ti.grouped(self.x):
                r = self.r[at] - alpha * self.Ap[at]
                self.r[at] = r
                after += _dot(r, r)
            beta = after / before
            for at in ti.grouped(self.x):
                p = self.p[at]
                self.x[at] = self.x[at] + alpha * p * unit
                self.p[at] = self.r[at] + beta * p
            return after if alpha != 0 else real(-1.0)

        @ti.kernel
        def half_step(self, rho: real) -> real:
            """The first half of a step of BiCGSTAB. Returns its length, which is zero at a breakdown."""
            slope = real(0.0)
            for at in ti.grouped(self.x):
                slope += _dot(self.shadow[at], self.Ap[at])
            alpha = rho / slope if ti.abs(slope) > 0 else real(0.0)
            for at in ti.grouped(self.x):
                self.r[at] = self.r[at] - alpha * self.Ap[at]
            return alpha

        @ti.kernel
        def stabilise(self, rho: real, alpha: real, unit: real) -> tuple[real, real]:
            """The second half. Returns the residual's square and the next `rho`, which is zero at a breakdown."""
            along, length, square, next_rho = real(0.0), real(0.0), real(0.0), real(0.0)
            for at in ti.grouped(self.x):
                along += _dot(self.Ar[at], self.r[at])
                length += _dot(self.Ar[at], self.Ar[at])
            omega = along / length if length > 0 else real(0.0)
            for at in ti.grouped(self.x):
                self.x[at] = self.x[at] + (alpha * self.p[at] + omega * self.r[at]) * unit
                r = self.r[at] - omega * self.Ar[at]
                self.r[at] = r
                square += _dot(r, r)
                next_rho += _dot(self.shadow[at], r)
            beta = (next_rho / rho) * (alpha / omega) if omega != 0 else real(0.0)
            for at in ti.grouped(self.x):
                self.p[at] = self.r[at] + beta * (self.p[at] - omega * self.Ap[at])
            return square, next_rho if beta != 0 else real(0.0)

    return System


def _begin(A: LinearOperator, b: Any, x: Any, extra: str = "") -> tuple[Any, float, float]:
    """The system, its residual's square, and the unit in which every vector but `b` and `x` is measured."""
    if not hasattr(A, "matvec"):
        raise TaichiTypeError(f"A must be a ti.linalg.LinearOperator(kernel), not a {type(A).__name__}")
    if not all(isinstance(it, ti.Field | ti.Ndarray) for it in (b, x)):
        raise TaichiTypeError("b and x must be fields or ndarrays")
    if b.dtype != x.dtype:
        raise TaichiTypeError(f"Dtype mismatch: b holds {b.dtype}, and x {x.dtype}")
    if (b.shape, b.element_shape) != (x.shape, x.element_shape):
        shapes = [it.shape + it.element_shape for it in (b, x)]
        raise TaichiRuntimeError(f"Dimension mismatch: b has shape {shapes[0]}, and x {shapes[1]}")
    if b._offset != x._offset:
        raise TaichiRuntimeError(f"Offset mismatch: b starts at {tuple(b._offset)}, and x at {tuple(x._offset)}")
    if getattr(x, "_activity", None) is not None and _count_nonzero(b, x) != _count_nonzero(b, b):
        raise TaichiRuntimeError("the unknowns are the active cells of x: activate it wherever b is not zero")
    system = _system(float_type(x.dtype))(b, x, extra)
    A.matvec(x, system.Ap)
    square, tiny = system.start(1.0), float(np.finfo(x.dtype.numpy_name).tiny)
    if math.sqrt(tiny) < square < math.inf:
        return system, square, 1.0
    # The squares have overflowed, or would vanish long before the residual does.
    unit = min(max(system.largest(), tiny), 1 / tiny)
    return system, system.start(1 / unit), unit


def _conjugate_gradients(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    system, square, unit = _begin(A, b, x)
    while not square < 0:
        yield math.sqrt(square) * unit
        A.matvec(system.p, system.Ap)
        square = system.descend(square, unit)


def _bicgstab(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    system, square, unit = _begin(A, b, x, "shadow Ar")
    rho = 0.0
    while True:
        yield math.sqrt(square) * unit
        # A breakdown is overcome by starting again from the present residual, unless that was just done.
        if restarts := rho == 0:
            system.shadow.copy_from(system.r)
            system.p.copy_from(system.r)
            rho = square
        A.matvec(system.p, system.Ap)
        alpha = system.half_step(rho)
        if restarts and alpha == 0:
            return
        A.matvec(system.r, system.Ar)
        square, rho = system.stabilise(rho, alpha, unit)


def _iterate(name: str, residuals: Iterator[float], tol: float, maxiter: int, quiet: bool) -> bool:
    """Takes steps until the residual is small, given its norm before each."""
    refuse_if_recording(name)
    outcome = "broke down: the matrix may be singular, or tol too small for the type"
    for step, residual in enumerate(residuals):
        if not quiet:
            print(f"{name}: residual {residual:e} after {step} iterations")
        if residual <= tol:
            return True
        if not math.isfinite(residual):
            outcome = "met NaN or infinity"
            break
        if step >= maxiter:
            outcome = f"did not converge in {maxiter} iterations"
            break
    warnings.warn(f"{name} {outcome}", ConvergenceWarning, stacklevel=3)
    return False


def MatrixFreeCG(A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True) -> bool:
    """Solves `A x = b` by conjugate gradients, in place from the guess in `x`. `A` is symmetric and definite.

    Returns whether the residual's norm fell to `tol`. If not, there is also a warning.
    """
    return _iterate("MatrixFreeCG", _conjugate_gradients(A, b, x), tol, maxiter, quiet)


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, by stabilised biconjugate gradients, for an `A` that need not be symmetric."""
    return _iterate("MatrixFreeBICGSTAB", _bicgstab(A, b, x), tol, maxiter, quiet)
