"""Solvers to time, in the form of simulations.py."""

from typing import Any

import numpy as np
from simulations import Simulation, uniform


def matrix_free_cg(ti: Any, scale: float) -> Simulation:
    """One implicit step of diffusion on a square, solved from zero by conjugate gradients."""
    n = int(768 * scale)
    before, after = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    before.from_numpy(uniform(n, n).astype(np.float32))

    @ti.kernel
    def multiply(v: ti.template(), product: ti.template()):
        for i, j in v:
            around = v[ti.max(i - 1, 0), j] + v[ti.min(i + 1, n - 1), j]
            around += v[i, ti.max(j - 1, 0)] + v[i, ti.min(j + 1, n - 1)]
            product[i, j] = v[i, j] + 100 * (4 * v[i, j] - around)

    def solve() -> None:
        after.fill(0)
        if not ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(multiply), before, after, tol=1e-3):
            raise RuntimeError("the solve did not converge")

    return solve, after.to_numpy


WORKLOADS = [matrix_free_cg]
