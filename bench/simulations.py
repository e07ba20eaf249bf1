"""Programs to time, in the styles that people write.

Each takes the `ti` module and a factor on its linear size. It returns a function that does one step, and one that gives
an array by which the engines' answers are compared.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Simulation = tuple[Callable[[], object], Callable[[], np.ndarray]]


def uniform(*shape: int, seed: int = 7) -> np.ndarray:
    return np.random.default_rng(seed).random(shape)


def wave_3d(ti: Any, scale: float) -> Simulation:
    """A seven-point wave equation on a cube, with a branch that keeps the walls still."""
    n = int(96 * scale)
    height, speed = ti.field(ti.f32, (n, n, n)), ti.field(ti.f32, (n, n, n))
    height.from_numpy(uniform(n, n, n).astype(np.float32))

    @ti.kernel
    def advance():
        for i, j, k in height:
            if 0 < i < n - 1 and 0 < j < n - 1 and 0 < k < n - 1:
                pull = height[i + 1, j, k] + height[i - 1, j, k] + height[i, j + 1, k] + height[i, j - 1, k]
                pull += height[i, j, k + 1] + height[i, j, k - 1] - 6 * height[i, j, k]
                speed[i, j, k] = 0.99 * speed[i, j, k] + 0.1 * pull
        for cell in ti.grouped(height):
            height[cell] += speed[cell]

    return advance, height.to_numpy


def shallow_water(ti: Any, scale: float) -> Simulation:
    """Lax-Friedrichs fluxes in double precision, on a torus."""
    n = int(300 * scale)
    now, later = ti.Vector.field(3, ti.f64, (n, n)), ti.Vector.field(3, ti.f64, (n, n))
    now.from_numpy(0.1 * uniform(n, n, 3) + [1, 0, 0])

    @ti.func
    def flux(q, axis: ti.template()):
        carried = q * (q[axis] / q[0])
        carried[axis] += 4.9 * q[0] ** 2
        return carried

    @ti.kernel
    def advance(old: ti.template(), new: ti.template()):
        for i, j in old:
            east, west = old[(i + 1) % n, j], old[(i + n - 1) % n, j]
            north, south = old[i, (j + 1) % n], old[i, (j + n - 1) % n]
            change = flux(east, 1) - flux(west, 1) + flux(north, 2) - flux(south, 2)
            new[i, j] = 0.25 * (east + west + north + south) - 0.02 * change

    return lambda: (advance(now, later), advance(later, now)), now.to_numpy


def life(ti: Any, scale: float) -> Simulation:
    """Conway's game on bytes, with run-time loops over the neighbours."""
    n = int(768 * scale)
    alive, crowd = ti.field(ti.u8, (n, n)), ti.field(ti.u8, (n, n))
    alive.from_numpy((uniform(n, n) < 0.3).astype(np.uint8))

    @ti.kernel
    def advance():
        for i, j in alive:
            count = 0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    count += alive[(i + di) % n, (j + dj) % n]
            crowd[i, j] = ti.u8(count)
        for i, j in alive:
            alive[i, j] = ti.u8(crowd[i, j] == 3 or (crowd[i, j] == 4 and alive[i, j] == 1))

    return advance, alive.to_numpy


def bouncing_structs(ti: Any, scale: float) -> Simulation:
    """Particles as a struct field, with branches at the walls."""
    n = int(200_000 * scale * scale)
    balls = ti.Struct.field({"place": ti.math.vec3, "speed": ti.math.vec3, "hits": ti.i32}, shape=n)
    balls.place.from_numpy(uniform(n, 3).astype(np.float32))
    balls.speed.from_numpy(uniform(n, 3, seed=8).astype(np.float32) - 0.5)

    @ti.kernel
    def advance():
        for p in balls:
            ball = balls[p]
            ball.speed += 0.01 * (ti.Vector([0.0, -1.0, 0.0]) - 0.1 * ball.speed.norm() * ball.speed)
            ball.place += 0.01 * ball.speed
            for d in ti.static(range(3)):
                if (ball.place[d] < 0 and ball.speed[d] < 0) or (ball.place[d] > 1 and ball.speed[d] > 0):
                    ball.speed[d] *= -1
                    ball.hits += 1
            balls[p] = ball

    return advance, balls.place.to_numpy


def cloth(ti: Any, scale: float) -> Simulation:
    """Springs to twelve neighbours, as a data-oriented class."""
    reaches = [(a, b) for a in range(-2, 3) for b in range(-2, 3) if 0 < abs(a) + abs(b) <= 2]

    @ti.data_oriented
    class Sheet:
        def __init__(self, n: int) -> None:
            self.n, self.gap, self.dt = n, 1 / n, 1e-4 / scale
            self.x, self.v = ti.Vector.field(3, ti.f32, (n, n)), ti.Vector.field(3, ti.f32, (n, n))
            self.x.from_numpy(((np.indices((n, n, 1))[..., 0].T + 0.2 * uniform(n, n, 3)) / n).astype(np.float32))

        @ti.kernel
        def advance(self):
            for here in ti.grouped(self.x):
                force = ti.Vector([0.0, 0.0, -9.8])
                for reach in ti.static(reaches):
                    there = here + ti.Vector(reach)
                    if 0 <= there[0] < self.n and 0 <= there[1] < self.n:
                        apart = self.x[there] - self.x[here]
                        rest = self.gap * float(ti.Vector(reach)).norm()
                        force += 1e4 * (apart.norm() / rest - 1) * apart.normalized()
                self.v[here] = 0.99 * self.v[here] + self.dt * force
            for here in ti.grouped(self.x):
                self.x[here] += self.dt * self.v[here]

    sheet = Sheet(int(160 * scale))
    return sheet.advance, sheet.v.to_numpy


def numpy_filter(ti: Any, scale: float) -> Simulation:
    """An edge filter from one NumPy colour image into another, whose sizes are known only at the call."""
    n = int(600 * scale)
    photo, edges = uniform(n, n, 3).astype(np.float32), np.zeros((n, n), np.float32)

    @ti.func
    def grey(image: ti.types.ndarray(), i, j):
        row, column = ti.math.clamp(i, 0, image.shape[0] - 1), ti.math.clamp(j, 0, image.shape[1] - 1)
        return 0.3 * image[row, column, 0] + 0.6 * image[row, column, 1] + 0.1 * image[row, column, 2]

    @ti.kernel
    def outline(image: ti.types.ndarray(), out: ti.types.ndarray()):
        for i, j in out:
            down, across = grey(image, i + 1, j) - grey(image, i - 1, j), grey(image, i, j + 1) - grey(image, i, j - 1)
            out[i, j] = ti.sqrt(down * down + across * across)

    return lambda: outline(photo, edges), lambda: edges


def neighbour_density(ti: Any, scale: float) -> Simulation:
    """Bins particles with atomic counters, then sums a kernel function over ragged lists of neighbours."""
    cells, n, room = int(64 * scale), int(20_000 * scale * scale), 32
    place, density = ti.Vector.field(2, ti.f32, n), ti.field(ti.f32, n)
    count, members = ti.field(ti.i32, (cells, cells)), ti.field(ti.i32, (cells, cells, room))
    place.from_numpy((0.999 * cells * uniform(n, 2)).astype(np.float32))

    @ti.kernel
    def measure():
        for cell in ti.grouped(count):
            count[cell] = 0
        for p in place:
            cell = int(place[p])
            members[cell, ti.atomic_add(count[cell], 1)] = p
        for p in place:
            home, total = int(place[p]), 0.0
            for i in range(ti.max(home.x - 1, 0), ti.min(home.x + 2, cells)):
                for j in range(ti.max(home.y - 1, 0), ti.min(home.y + 2, cells)):
                    for k in range(count[i, j]):
                        r2 = (place[members[i, j, k]] - place[p]).norm_sqr()
                        if r2 < 1:
                            total += (1 - r2) ** 3
            density[p] = total

    return measure, density.to_numpy


def sparse_product(ti: Any, scale: float) -> Simulation:
    """A sparse matrix in compressed rows of uneven length, times a vector."""
    n, rng = int(60_000 * scale * scale), np.random.default_rng(7)
    starts = np.concatenate([[0], rng.integers(1, 24, n).cumsum()]).astype(np.int32)
    near = np.repeat(np.arange(n), np.diff(starts)) + rng.integers(-200, 200, starts[-1])
    columns, weights = (near % n).astype(np.int32), uniform(starts[-1]).astype(np.float32)
    x, y = uniform(n).astype(np.float32), np.zeros(n, np.float32)
    ints, floats = ti.types.ndarray(ti.i32, 1), ti.types.ndarray(ti.f32, 1)

    @ti.kernel
    def multiply(starts: ints, columns: ints, weights: floats, x: floats, y: floats):
        for row in y:
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += weights[entry] * x[columns[entry]]
            y[row] = total

    return lambda: multiply(starts, columns, weights, x, y), lambda: y


def option_price(ti: Any, scale: float) -> Simulation:
    """Monte Carlo paths, with normal random numbers and exponentials."""
    paths = int(40_000 * scale * scale)
    price = ti.field(ti.f32, ())

    @ti.kernel
    def estimate():
        price[None] = 0
        for _ in range(paths):
            stock, mean = 1.0, 0.0
            for _day in range(16):
                stock *= ti.exp(0.001 + 0.02 * ti.randn())
                mean += stock / 16
            price[None] += ti.max(mean - 0.5, 0) / paths

    return estimate, price.to_numpy


def histogram(ti: Any, scale: float) -> Simulation:
    """Counts hashed integers into a few bins."""
    n = int(1_000_000 * scale * scale)
    keys, bins = ti.field(ti.u32, n), ti.field(ti.i32, 251)
    keys.from_numpy((uniform(n) * 2**32).astype(np.uint32))

    @ti.kernel
    def count():
        for b in bins:
            bins[b] = 0
        for i in keys:
            mixed = (keys[i] ^ (keys[i] >> 15)) * ti.u32(69069)
            bins[ti.i32(mixed % ti.u32(251))] += 1

    return count, bins.to_numpy


def matrix_product(ti: Any, scale: float) -> Simulation:
    """The textbook triple loop."""
    n = int(200 * scale)
    a, b, c = (ti.field(ti.f32, (n, n)) for _ in range(3))
    a.from_numpy(uniform(n, n).astype(np.float32))
    b.from_numpy(uniform(n, n, seed=8).astype(np.float32))

    @ti.kernel
    def multiply():
        for i, j in c:
            c[i, j] = 0
            for k in range(n):
                c[i, j] += a[i, k] * b[k, j]

    return multiply, c.to_numpy


def row_sums(ti: Any, scale: float) -> Simulation:
    """A matrix times a vector, whose serial loop is the one that walks memory."""
    n = int(1000 * scale)
    matrix, x, y = ti.field(ti.f32, (n, n)), ti.field(ti.f32, n), ti.field(ti.f32, n)
    matrix.from_numpy(uniform(n, n).astype(np.float32))
    x.from_numpy(uniform(n).astype(np.float32))

    @ti.kernel
    def multiply():
        for i in y:
            total = 0.0
            for j in range(n):
                total += matrix[i, j] * x[j]
            y[i] = total

    return multiply, y.to_numpy


def tiny_launches(ti: Any, scale: float) -> Simulation:
    """A short chain of pendulums, integrated by many launches that each do almost nothing."""
    n = max(4, int(32 * scale))
    angle, spin = ti.field(ti.f32, n), ti.field(ti.f32, n)
    angle.from_numpy(uniform(n).astype(np.float32))

    @ti.kernel
    def kick(dt: ti.f32):
        for i in angle:
            spin[i] += dt * (angle[(i + 1) % n] - angle[i] - ti.sin(angle[i]))

    @ti.kernel
    def drift(dt: ti.f32):
        for i in angle:
            angle[i] += dt * spin[i]

    def step() -> None:
        for _ in range(50):
            kick(1e-3)
            drift(1e-3)

    return step, angle.to_numpy


WORKLOADS = [
    wave_3d, shallow_water, life, bouncing_structs, cloth, numpy_filter, neighbour_density, sparse_product,
    option_price, histogram, matrix_product, row_sums, tiny_launches,
]  # fmt: skip
