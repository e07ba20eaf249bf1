"""Programs on sparse fields, in the form of those in simulations.py."""

from typing import Any

import numpy as np
from simulations import Simulation


def sparse_stencil(ti: Any, scale: float) -> Simulation:
    """Heat spreads in a ring that holds 5% of a plane's cells."""
    n = int(512 * scale) * 8
    heat, flow = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ij, n // 8).dense(ti.ij, 8).place(heat, flow)

    @ti.kernel
    def start():
        for i, j in ti.ndrange(n, n):
            if 0.38 < ti.Vector([i / n - 0.5, j / n - 0.5]).norm() < 0.398:
                heat[i, j] = (i * 7 + j * 13) % 11

    @ti.kernel
    def spread():
        for i, j in heat:
            flow[i, j] = heat[i - 1, j] + heat[i + 1, j] + heat[i, j - 1] + heat[i, j + 1] - 4 * heat[i, j]
        for i, j in heat:
            heat[i, j] += 0.2 * flow[i, j]

    @ti.kernel
    def squares_by_row(sums: ti.types.ndarray()):
        for i, j in heat:
            sums[i] += heat[i, j] ** 2

    def answer() -> np.ndarray:
        sums = np.zeros(n, np.float32)
        squares_by_row(sums)
        return sums

    start()
    return spread, answer


def sparse_shell(ti: Any, scale: float) -> Simulation:
    """The same in a spherical shell, with two levels of pointers, small blocks and grouped indices."""
    n = int(8 * scale) * 32
    heat, flow = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, n // 32).pointer(ti.ijk, 8).dense(ti.ijk, 4).place(heat, flow)

    @ti.kernel
    def start():
        for cell in ti.grouped(ti.ndrange(n, n, n)):
            if 0.4 < (cell / n - 0.5).norm() < 0.408:
                heat[cell] = cell.dot(ti.Vector([7, 13, 3])) % 11

    @ti.kernel
    def spread():
        for cell in ti.grouped(heat):
            total = -6 * heat[cell]
            for axis in ti.static(range(3)):
                total += heat[cell - ti.Vector.unit(3, axis)] + heat[cell + ti.Vector.unit(3, axis)]
            flow[cell] = total
        for cell in ti.grouped(heat):
            heat[cell] += 0.1 * flow[cell]

    @ti.kernel
    def squares_by_layer(sums: ti.types.ndarray()):
        for i, j, k in heat:
            sums[i] += heat[i, j, k] ** 2

    def answer() -> np.ndarray:
        sums = np.zeros(n, np.float32)
        squares_by_layer(sums)
        return sums

    start()
    return spread, answer


def sparse_scatter(ti: Any, scale: float) -> Simulation:
    """Each step clears a grid, and particles activate it again, as in the material point method."""
    n, count = 2048, int(200_000 * scale**2)
    position, mass = ti.Vector.field(2, ti.f32, count), ti.field(ti.f32)
    blocks = ti.root.pointer(ti.ij, n // 8)
    blocks.dense(ti.ij, 8).place(mass)
    position.from_numpy((0.4 + 0.22 * np.random.default_rng(7).random((count, 2))).astype(np.float32))

    @ti.kernel
    def deposit():
        for p in position:
            corner = int(position[p] * n)
            for offset in ti.static(ti.grouped(ti.ndrange(2, 2))):
                mass[corner + offset] += (1 - abs(position[p] * n - corner - offset)).min()

    def step() -> None:
        blocks.deactivate_all()
        deposit()

    return step, lambda: mass.to_numpy().sum(axis=0)


WORKLOADS = [sparse_stencil, sparse_shell, sparse_scatter]
