"""More programs to time, each a small version of a common application. They have the form of those in simulations.py."""

from typing import Any

import numpy as np
from simulations import Simulation, uniform


def floats(ti: Any, values: np.ndarray, components: int = 0) -> Any:
    """A field of `f32` that holds the values. With `components`, their last axis makes vectors."""
    shape = values.shape[:-1] if components else values.shape
    field = ti.Vector.field(components, ti.f32, shape) if components else ti.field(ti.f32, shape)
    field.from_numpy(values.astype(np.float32))
    return field


def red_black(ti: Any, scale: float) -> Simulation:
    """Gauss-Seidel sweeps over one colour of a chequerboard at a time."""
    n = int(700 * scale)
    pressure, source = floats(ti, uniform(n, n)), floats(ti, uniform(n, n, seed=8))

    @ti.kernel
    def sweep(colour: int):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            if (i + j) % 2 == colour:
                around = pressure[i - 1, j] + pressure[i + 1, j] + pressure[i, j - 1] + pressure[i, j + 1]
                pressure[i, j] = (around - 0.01 * source[i, j]) / 4

    return lambda: (sweep(0), sweep(1)), pressure.to_numpy


def multigrid_transfer(ti: Any, scale: float) -> Simulation:
    """Restriction to a grid of half the size, and prolongation back."""
    n = int(400 * scale)
    fine, coarse = floats(ti, uniform(2 * n, 2 * n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def cycle():
        for cell in ti.grouped(coarse):
            coarse[cell] = 0
        for cell in ti.grouped(fine):
            coarse[cell // 2] += 0.25 * fine[cell]
        for cell in ti.grouped(fine):
            fine[cell] = 0.5 * (fine[cell] + coarse[cell // 2])

    return cycle, fine.to_numpy


def path_tracer(ti: Any, scale: float) -> Simulation:
    """Rays that bounce among spheres, in loops within loops that each lane leaves at its own time."""
    n, count = int(160 * scale), 12
    centres, image = floats(ti, 4 * uniform(count, 3) + [-2, -2, 3], 3), ti.field(ti.f32, (n, n))

    @ti.func
    def nearest(origin, ray):
        reach, hit = 1e9, -1
        for k in range(count):
            offset = centres[k] - origin
            along = offset.dot(ray)
            depth = along * along - offset.norm_sqr() + 0.5
            if depth > 0 and 1e-3 < along - ti.sqrt(depth) < reach:
                reach, hit = along - ti.sqrt(depth), k
        return reach, hit

    @ti.kernel
    def render():
        for i, j in image:
            light = 0.0
            for sample in range(4):
                origin, weight = ti.Vector([0.0, 0.0, 0.0]), 1.0
                ray = ti.Vector([(i + sample / 4) / n - 0.5, (j + sample / 4) / n - 0.5, 1.0]).normalized()
                for _ in range(5):
                    reach, hit = nearest(origin, ray)
                    if hit < 0:
                        light += weight * (1 + ray.y)
                        break
                    origin += reach * ray
                    ray, weight = ti.math.reflect(ray, (origin - centres[hit]).normalized()), 0.7 * weight
            image[i, j] = light

    return render, image.to_numpy


def byte_blur(ti: Any, scale: float) -> Simulation:
    """A window of run-time size over a NumPy image of bytes, with three channels last."""
    n = int(400 * scale)
    photo, blurred = (255 * uniform(n, n, 3)).astype(np.uint8), np.zeros((n, n, 3), np.uint8)
    image = ti.types.ndarray(ti.types.vector(3, ti.u8), 2)

    @ti.kernel
    def blur(photo: image, out: image, radius: int):
        for i, j in out:
            total, count = ti.Vector([0, 0, 0]), 0
            for row in range(ti.max(i - radius, 0), ti.min(i + radius + 1, out.shape[0])):
                for column in range(ti.max(j - radius, 0), ti.min(j + radius + 1, out.shape[1])):
                    total += photo[row, column]
                    count += 1
            out[i, j] = ti.cast(total // count, ti.u8)

    return lambda: blur(photo, blurred, 2), lambda: blurred


def convolution(ti: Any, scale: float) -> Simulation:
    """Weights from a field, over a window whose every cell is guarded."""
    n = int(300 * scale)
    image, weights, out = floats(ti, uniform(n, n)), floats(ti, uniform(11, 11)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def convolve():
        for i, j in out:
            total = 0.0
            for a, b in ti.ndrange((-5, 6), (-5, 6)):
                if 0 <= i + a < n and 0 <= j + b < n:
                    total += weights[a + 5, b + 5] * image[i + a, j + b]
            out[i, j] = total

    return convolve, out.to_numpy


def spring_network(ti: Any, scale: float) -> Simulation:
    """A list of edges, each of which reads two nodes and adds to the force on both."""
    n = int(40_000 * scale * scale)
    place, force = floats(ti, uniform(n, 3), 3), ti.Vector.field(3, ti.f32, n)
    ends = ti.Vector.field(2, ti.i32, 4 * n)
    first = np.arange(4 * n) // 4
    ends.from_numpy(np.stack([first, (first + 1 + 300 * uniform(4 * n)).astype(int) % n], 1).astype(np.int32))

    @ti.kernel
    def pull():
        for node in force:
            force[node] = ti.Vector([0.0, 0.0, 0.0])
        for edge in ends:
            a, b = ends[edge]
            apart = place[b] - place[a]
            tension = (apart.norm() - 0.3) * apart.normalized()
            force[a] += tension
            force[b] -= tension

    return pull, force.to_numpy


def pair_forces(ti: Any, scale: float) -> Simulation:
    """Lennard-Jones forces over the pairs `j < i`, added to both partners, with a cut-off."""
    n = int(1500 * scale)
    place, force = floats(ti, 12 * uniform(n, 3), 3), ti.Vector.field(3, ti.f32, n)

    @ti.kernel
    def interact():
        for i in force:
            force[i] = ti.Vector([0.0, 0.0, 0.0])
        for i in place:
            for j in range(i):
                apart = place[i] - place[j]
                apart -= 12 * ti.round(apart / 12)
                r2 = apart.norm_sqr() + 0.8
                if r2 < 9:
                    push = (2 / r2**7 - 1 / r2**4) * apart
                    force[i] += push
                    force[j] -= push

    return interact, force.to_numpy


def k_means(ti: Any, scale: float) -> Simulation:
    """The nearest of a few centres for each row of a NumPy table, and each centre's sums."""
    n, count, width = int(30_000 * scale * scale), 10, 20
    points, centres = uniform(n, width), uniform(count, width, seed=8)
    sums = np.zeros((count, width))
    table = ti.types.ndarray(ti.f64, 2)

    @ti.kernel
    def assign(points: table, centres: table, sums: table):
        for row in range(points.shape[0]):
            best, least = 0, ti.f64(1e30)
            for centre in range(centres.shape[0]):
                distance = ti.f64(0.0)
                for axis in range(points.shape[1]):
                    distance += (points[row, axis] - centres[centre, axis]) ** 2
                if distance < least:
                    best, least = centre, distance
            for axis in range(points.shape[1]):
                sums[best, axis] += points[row, axis]

    return lambda: assign(points, centres, sums), lambda: sums


def tridiagonal(ti: Any, scale: float) -> Simulation:
    """Implicit diffusion along rows and then along columns: a recurrence in each line."""
    n = int(600 * scale)
    heat, ratio = floats(ti, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.func
    def cell(line, k, across: ti.template()):
        return ti.Vector([k, line]) if ti.static(across) else ti.Vector([line, k])

    @ti.kernel
    def solve(across: ti.template()):
        for line in range(n):
            below, before = 0.0, 0.0
            for k in range(n):
                below = 1 / (3 - below)
                before = (heat[cell(line, k, across)] + before) * below
                ratio[cell(line, k, across)], heat[cell(line, k, across)] = below, before
            for back in range(1, n):
                k = n - 1 - back
                heat[cell(line, k, across)] += ratio[cell(line, k, across)] * heat[cell(line, k + 1, across)]

    return lambda: (solve(False), solve(True)), heat.to_numpy


def transpose(ti: Any, scale: float) -> Simulation:
    """Reads along rows and writes along columns."""
    n = int(1000 * scale)
    a, b = floats(ti, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def turn():
        for i, j in a:
            b[j, i] = a[i, j]

    return turn, b.to_numpy


def collatz(ti: Any, scale: float) -> Simulation:
    """A loop of uneven length on 64-bit integers."""
    n = int(30_000 * scale * scale)
    steps = ti.field(ti.i32, n)

    @ti.kernel
    def count():
        for start in steps:
            value, taken = ti.i64(start + 1), 0
            while value != 1:
                value = value // 2 if value % 2 == 0 else 3 * value + 1
                taken += 1
            steps[start] = taken

    return count, steps.to_numpy


def primes(ti: Any, scale: float) -> Simulation:
    """Trial division, with an early exit and a returned count."""
    n, found = int(100_000 * scale * scale), [0]

    @ti.kernel
    def count(limit: int) -> int:
        total = 0
        for candidate in range(2, limit):
            is_prime = True
            for divisor in range(2, int(candidate**0.5) + 1):
                if candidate % divisor == 0:
                    is_prime = False
                    break
            total += is_prime
        return total

    def step() -> None:
        found[0] = count(n)

    return step, lambda: np.array(found)


def common_subsequence(ti: Any, scale: float) -> Simulation:
    """A serial table of dynamic programming."""
    n = int(700 * scale)
    a, b = ((4 * uniform(n, seed=seed)).astype(np.int32) for seed in (1, 2))
    table = ti.field(ti.i32, (n + 1, n + 1))

    @ti.kernel
    def fill(a: ti.types.ndarray(), b: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(1, a.shape[0] + 1):
            for j in range(1, b.shape[0] + 1):
                table[i, j] = ti.max(table[i - 1, j - 1] + (a[i - 1] == b[j - 1]), table[i - 1, j], table[i, j - 1])

    return lambda: fill(a, b), table.to_numpy


def volume_sampling(ti: Any, scale: float) -> Simulation:
    """Tracers that look a velocity up in a cube, between its eight nearest cells."""
    n, count = 48, int(100_000 * scale * scale)
    flow, place = floats(ti, uniform(n, n, n, 3) - 0.5, 3), floats(ti, (n - 1.01) * uniform(count, 3), 3)

    @ti.kernel
    def drift():
        for p in place:
            corner, speed = int(place[p]), ti.Vector([0.0, 0.0, 0.0])
            for step in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                share = 1 - abs(place[p] - corner - step)
                speed += share.x * share.y * share.z * flow[corner + step]
            place[p] = ti.math.clamp(place[p] + 0.01 * speed, 0, n - 1.01)

    return drift, place.to_numpy


def channels_last(ti: Any, scale: float) -> Simulation:
    """A lattice whose nine populations are the last axis of a scalar field, walked by run-time loops."""
    n = int(250 * scale)
    now, later = floats(ti, 1 + uniform(n, n, 9)), ti.field(ti.f32, (n, n, 9))
    links = ti.Vector.field(2, ti.i32, 9)
    links.from_numpy(np.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)], np.int32))

    @ti.kernel
    def advance():
        for i, j, k in later:
            later[i, j, k] = now[(i - links[k].x) % n, (j - links[k].y) % n, k]
        for i, j in ti.ndrange(n, n):
            density = 0.0
            for k in range(9):
                density += later[i, j, k]
            for k in range(9):
                now[i, j, k] = 0.4 * later[i, j, k] + 0.6 * density / 9

    return advance, now.to_numpy


def median_filter(ti: Any, scale: float) -> Simulation:
    """An insertion sort of a local array, whose indices are known only at run time."""
    n = int(300 * scale)
    image, out = floats(ti, uniform(n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def smooth():
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            window = ti.Vector([image[i + k // 3 - 1, j + k % 3 - 1] for k in range(9)])
            for k in range(1, 9):
                value, place = window[k], k
                while place > 0 and window[ti.max(place - 1, 0)] > value:
                    window[place] = window[place - 1]
                    place -= 1
                window[place] = value
            out[i, j] = window[4]

    return smooth, out.to_numpy


WORKLOADS = [
    red_black, multigrid_transfer, path_tracer, byte_blur, convolution, spring_network, pair_forces, k_means,
    tridiagonal, transpose, collatz, primes, common_subsequence, volume_sampling, channels_last, median_filter,
]  # fmt: skip
