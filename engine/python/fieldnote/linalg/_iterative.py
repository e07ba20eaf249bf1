"""Solvers that need only the product of the matrix with a vector. They run on the device."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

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
        def start(self) -> real:
            """Given `Ap = A x`, makes the residual the first direction, and returns its square."""
            square = real(0.0)
            for at in ti.grouped(self.x):
                r = self.b[at] - self.Ap[at]
                self.r[at], self.p[at] = r, r
                square += _dot(r, r)
            return square

        @ti.kernel
        def descend(self, before: real) -> real:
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
                self.x[at] = self.x[at] + alpha * p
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
        def stabilise(self, rho: real, alpha: real) -> tuple[real, real]:
            """The second half. Returns the residual's square and the next `rho`, which is zero at a breakdown."""
            along, length, square, next_rho = real(0.0), real(0.0), real(0.0), real(0.0)
            for at in ti.grouped(self.x):
                along += _dot(self.Ar[at], self.r[at])
                length += _dot(self.Ar[at], self.Ar[at])
            omega = along / length if length > 0 else real(0.0)
            for at in ti.grouped(self.x):
                self.x[at] = self.x[at] + alpha * self.p[at] + omega * self.r[at]
                r = self.r[at] - omega * self.Ar[at]
                self.r[at] = r
                square += _dot(r, r)
                next_rho += _dot(self.shadow[at], r)
            beta = (next_rho / rho) * (alpha / omega) if omega != 0 else real(0.0)
            for at in ti.grouped(self.x):
                self.p[at] = self.r[at] + beta * (self.p[at] - omega * self.Ap[at])
            return square, next_rho if beta != 0 else real(0.0)

    return System


def _begin(A: LinearOperator, b: Any, x: Any, extra: str = "") -> tuple[Any, float]:
    if not all(isinstance(it, ti.Field | ti.Ndarray) for it in (b, x)):
        raise TaichiTypeError("b and x must be fields or ndarrays")
    if b.dtype != x.dtype:
        raise TaichiTypeError(f"Dtype mismatch: b holds {b.dtype}, and x {x.dtype}")
    if (b.shape, b.element_shape) != (x.shape, x.element_shape):
        shapes = [it.shape + it.element_shape for it in (b, x)]
        raise TaichiRuntimeError(f"Dimension mismatch: b has shape {shapes[0]}, and x {shapes[1]}")
    system = _system(float_type(x.dtype))(b, x, extra)
    A.matvec(x, system.Ap)
    return system, system.start()


def _conjugate_gradients(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    system, square = _begin(A, b, x)
    while square >= 0:
        yield square
        A.matvec(system.p, system.Ap)
        square = system.descend(square)


def _bicgstab(A: LinearOperator, b: Any, x: Any) -> Iterator[float]:
    system, square = _begin(A, b, x, "shadow Ar")
    rho = 0.0
    while True:
        yield square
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
        square, rho = system.stabilise(rho, alpha)


def _iterate(name: str, squares: Iterator[float], tol: float, maxiter: int, quiet: bool) -> bool:
    """Takes steps until the residual is small, given the square of its norm before each."""
    refuse_if_recording(name)
    outcome = "broke down: the matrix may be singular, or tol too small for the type"
    for step, square in enumerate(squares):
        residual = math.sqrt(square)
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
