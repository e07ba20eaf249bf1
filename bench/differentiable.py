"""Differentiable simulations, in the format of simulations.py. A step is one forward and one backward pass."""

from typing import Any

import numpy as np
from simulations import Simulation, uniform


def spring_sheet_gradient(ti: Any, scale: float) -> Simulation:
    """The gradient, by every rest length, of where a falling sheet of masses and springs ends up."""
    n, steps, dt = int(48 * scale), 64, 2e-3
    nodes = np.arange(n * n).reshape(n, n)
    sides = [(nodes[1:], nodes[:-1]), (nodes[:, 1:], nodes[:, :-1]), (nodes[1:, 1:], nodes[:-1, :-1])]
    pairs = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in sides]).astype(np.int32)
    start = (np.stack(np.divmod(nodes.ravel(), n), 1) + 0.1 * uniform(n * n, 2)) / n

    x, v, force = (ti.Vector.field(2, ti.f32, (steps + 1, n * n), needs_grad=True) for _ in range(3))
    ends, rest = ti.Vector.field(2, ti.i32, len(pairs)), ti.field(ti.f32, len(pairs), needs_grad=True)
    loss = ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(np.repeat(start[None], steps + 1, 0).astype(np.float32))
    ends.from_numpy(pairs)
    rest.from_numpy(0.95 * np.linalg.norm(start[pairs[:, 0]] - start[pairs[:, 1]], axis=1).astype(np.float32))

    @ti.kernel
    def pull(t: ti.i32):
        for spring in rest:
            a, b = ends[spring][0], ends[spring][1]
            gap = x[t, b] - x[t, a]
            length = gap.norm(1e-8)
            tension = 2000.0 * (length - rest[spring]) / length * gap
            force[t, a] += tension
            force[t, b] -= tension

    @ti.kernel
    def move(t: ti.i32):
        for i in range(n * n):
            speed = 0.995 * v[t, i] + dt * (force[t, i] + ti.Vector([0.0, -9.8]))
            if x[t, i][1] < 0 and speed[1] < 0:
                speed[1] = 0.0
            v[t + 1, i] = speed
            x[t + 1, i] = x[t, i] + dt * speed

    @ti.kernel
    def score():
        for i in range(n * n):
            loss[None] += (x[steps, i] - 0.5).norm_sqr()

    def step() -> None:
        force.fill(0)
        with ti.ad.Tape(loss):
            for t in range(steps):
                pull(t)
                move(t)
            score()

    return step, rest.grad.to_numpy


def mpm_gradient(ti: Any, scale: float) -> Simulation:
    """The gradient, by each particle's first velocity, of where an elastic block ends up."""
    side, cells, steps, dt = int(80 * scale), int(64 * scale), 32, 2e-4 / scale
    count = side * side
    x, v = (ti.Vector.field(2, ti.f32, (steps + 1, count), needs_grad=True) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, (steps + 1, count), needs_grad=True) for _ in range(2))
    momentum, flow = (ti.Vector.field(2, ti.f32, (steps, cells, cells), needs_grad=True) for _ in range(2))
    mass, loss = ti.field(ti.f32, (steps, cells, cells), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    start = 0.2 + 0.6 * (np.stack(np.divmod(np.arange(count), side), 1) + uniform(count, 2)) / side
    for field, first in ((x, start), (v, np.sin(9 * start[:, ::-1])), (strain, np.tile(np.eye(2), (count, 1, 1)))):
        field.from_numpy(np.repeat(first[None], steps + 1, 0).astype(np.float32))

    @ti.func
    def stencil(position):
        base = ti.cast(position * cells - 0.5, ti.i32)
        within = position * cells - base
        return base, within, [0.5 * (1.5 - within) ** 2, 0.75 - (within - 1) ** 2, 0.5 * (within - 0.5) ** 2]

    @ti.kernel
    def to_grid(t: ti.i32):
        for p in range(count):
            base, within, w = stencil(x[t, p])
            F = (ti.Matrix.identity(ti.f32, 2) + dt * affine[t, p]) @ strain[t, p]
            strain[t + 1, p] = F
            stress = F @ F.transpose() + (ti.log(F.determinant()) - 1) * ti.Matrix.identity(ti.f32, 2)
            push = affine[t, p] - dt * 400 * cells * cells * stress
            corner = v[t, p] - push @ within / cells
            across, up = ti.Vector([push[0, 0], push[1, 0]]) / cells, ti.Vector([push[0, 1], push[1, 1]]) / cells
            for i, j in ti.static(ti.ndrange(3, 3)):
                node, weight = base + ti.Vector([i, j]), w[i][0] * w[j][1]
                momentum[t, node[0], node[1]] += weight * (corner + i * across + j * up)
                mass[t, node[0], node[1]] += weight

    @ti.kernel
    def on_grid(t: ti.i32):
        for i, j in ti.ndrange(cells, cells):
            speed = momentum[t, i, j] / (mass[t, i, j] + 1e-6) + dt * ti.Vector([0.0, -9.8])
            if j < 3 and speed[1] < 0:
                speed[1] = 0.0
            flow[t, i, j] = speed

    @ti.kernel
    def to_particles(t: ti.i32):
        for p in range(count):
            base, within, w = stencil(x[t, p])
            speed, slope = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                share = w[i][0] * w[j][1] * flow[t, base[0] + i, base[1] + j]
                speed += share
                slope += 4 * cells * share.outer_product(ti.Vector([i, j]) - within)
            v[t + 1, p], affine[t + 1, p], x[t + 1, p] = speed, slope, x[t, p] + dt * speed

    @ti.kernel
    def score():
        for p in range(count):
            loss[None] += (x[steps, p] - 0.3).norm_sqr()

    def step() -> None:
        momentum.fill(0)
        mass.fill(0)
        with ti.ad.Tape(loss):
            for t in range(steps):
                to_grid(t)
                on_grid(t)
                to_particles(t)
            score()

    return step, lambda: v.grad.to_numpy()[0]


WORKLOADS = [spring_sheet_gradient, mpm_gradient]
