"""Times each feature through the interface that users call, on fieldnote and on Taichi, and prints a Markdown table.

A feature is a function that prepares some names, and the statements to time with them. `ours | theirs` gives Taichi the
nearest thing that it has. The engines live in a process each and take turns, and a row is the best of several batches.
"""

import argparse
import copy
import importlib
import math
import multiprocessing
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import numpy as np

ENGINES = ("taichi", "fieldnote")
FEATURES = {}


def feature(sizes, statements):
    def register(prepare):
        FEATURES[prepare.__name__] = (prepare, sizes, [line.strip() for line in statements.strip().splitlines()])

    return register


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@feature(
    [3, 12],
    """
    ti.Vector(row)
    ti.Matrix(rows)
    ti.Vector(array)
    vector_type(row)
    v + v
    2.0 * v
    v < 0.5
    m @ v
    m @ m
    m.transpose()
    v.norm()
    v.normalized()
    v.dot(v)
    v.sum()
    ti.sin(v)
    v[1]
    m[1, 2]
    m[1, 2] = 0.5
    len(v)
    list(v)
    v.to_list()
    v.to_numpy()
    m.to_numpy()
    (v + v).to_numpy()
    np.array(v)
    str(v)
    copy.deepcopy(v)
    pickle.loads(pickle.dumps(m))
    """,
)
def matrices(ti, n):
    array, rows = noise(n), noise(n, n).tolist()
    row, vector_type = array.tolist(), ti.types.vector(n, float)
    v, m = ti.Vector(row), ti.Matrix(rows)
    return locals()


@feature(
    [1],
    """
    v.x
    v.y = 2.0
    v.zyx
    v.cross(v)
    m.inverse() | np.linalg.inv(m.to_numpy())
    ti.math.vec3(1.0, 2.0, 3.0)
    ti.sqrt(2.0)
    ti.max(1.0, 2.0)
    halve(3.0)
    ti.Struct(mass=1.0, pos=v)
    Ball(1.0, v)
    ball.mass
    ball.mass = 2.0
    ball.pos.x
    ball.to_dict()
    Pack(1.0, v)
    ti.types.vector(3, float)
    ti.types.struct(mass=float)
    list(ti.ndrange(8, 8))
    """,
)
def values(ti, n):
    v, m = ti.math.vec3(1.0, 2.0, 3.0), ti.Matrix(noise(3, 3))
    Ball, Pack = ti.types.struct(mass=float, pos=ti.math.vec3), ti.types.argpack(mass=float, pos=ti.math.vec3)
    ball = Ball(1.0, v)

    @ti.pyfunc
    def halve(value):
        return value / 2

    return locals()


@feature(
    [8, 1024],
    """
    x[1, 2]
    x[1, 2] = 0.5
    u[1, 2]
    u[1, 2].x
    u[1, 2] = v
    u[1, 2][0] = 0.5
    balls[1, 2].mass
    balls[1, 2] = ball
    a[1, 2]
    a[1, 2] = 0.5
    x.shape
    a.shape
    x.dtype
    x.fill(0.5)
    u.fill(v)
    a.fill(0.5)
    balls.fill(0)
    x.copy_from(y)
    a.copy_from(b)
    x.to_numpy()
    u.to_numpy()
    a.to_numpy()
    balls.to_numpy()
    x.from_numpy(scalars)
    x.from_numpy(scalars.T)
    x.from_numpy(doubles)
    u.from_numpy(vectors)
    a.from_numpy(scalars)
    part.to_numpy()
    part.fill(0.5)
    part.from_numpy(scalars)
    np.asarray(x) | x.to_numpy()
    np.from_dlpack(x) | x.to_numpy()
    pickle.loads(pickle.dumps(x)) | y.from_numpy(pickle.loads(pickle.dumps(x.to_numpy())))
    copy.deepcopy(a)
    str(x)
    ti.ndarray(float, (n, n)).fill(1)
    """,
)
def arrays(ti, n):
    v, Ball = ti.math.vec3(1.0, 2.0, 3.0), ti.types.struct(mass=float, pos=ti.math.vec3)
    x, y, u = ti.field(float, (n, n)), ti.field(float, (n, n)), ti.Vector.field(3, float, (n, n))
    a, b, balls, ball = ti.ndarray(float, (n, n)), ti.ndarray(float, (n, n)), Ball.field(shape=(n, n)), Ball(1.0, v)
    scalars, vectors, part = noise(n, n), noise(n, n, 3), u.get_scalar_field(1)
    doubles = scalars.astype(np.float64)
    return locals()


@feature(
    [8, 1024],
    """
    ti.field(float, (n, n))[0, 0] = 1
    ti.Vector.field(3, float, (n, n))[0, 0] = (1, 2, 3)
    tree()
    """,
)
def creation(ti, n):
    def tree():
        builder, x = ti.FieldsBuilder(), ti.field(float)
        builder.dense(ti.ij, n // 8).dense(ti.ij, 8).place(x)
        made = builder.finalize()
        x[0, 0] = 1
        made.destroy()

    return locals()


@feature(
    [1],
    """
    numbers(1.0, 2)
    numbers(count=2, scale=1.0)
    vector(v)
    matrix(m)
    struct(ball)
    packed(pack)
    pair()
    report(1.5)
    thing.advance()
    """,
)
def calls(ti, n):
    Ball, Pack = ti.types.struct(mass=float, pos=ti.math.vec3), ti.types.argpack(mass=float, pos=ti.math.vec3)
    v, m = ti.math.vec3(1.0, 2.0, 3.0), ti.Matrix(noise(3, 3))
    ball, pack = Ball(1.0, v), Pack(1.0, v)

    @ti.kernel
    def numbers(scale: float, count: int) -> float:
        return scale * count

    @ti.kernel
    def vector(value: ti.math.vec3) -> ti.math.vec3:
        return value.zyx

    @ti.kernel
    def matrix(value: ti.math.mat3) -> ti.math.mat3:
        return value @ value

    @ti.kernel
    def struct(value: Ball) -> Ball:
        return Ball(value.mass, -value.pos)

    @ti.kernel
    def packed(value: Pack) -> float:
        return value.mass * value.pos.x

    @ti.kernel
    def pair() -> tuple[int, float]:
        return 1, 2.0

    @ti.kernel
    def report(value: float):
        print(f"value {value:.3f}", ti.Vector([value, 2]))

    @ti.data_oriented
    class Base:
        @property
        def rate(self):
            return 0.5

        @ti.kernel
        def advance(self):
            self.time[None] += self.rate

    class Thing(Base):
        time = ti.field(float, ())

    thing = Thing()
    return locals()


@feature(
    [16, 1 << 18],
    """
    double(array)
    double(spaced[::2]) | spaced[::2] = doubled(np.ascontiguousarray(spaced[::2]))
    double(ndarray)
    lengths(vectors, array)
    apply(operators)
    apply(narrow_types)
    apply(slices)
    apply(run_time_indices)
    apply(comprehension)
    apply(methods)
    apply(recursion)
    apply(reference)
    apply(asserting)
    apply(maths)
    apply(random)
    apply(svd)
    apply(polar_decompose)
    apply(sym_eig)
    apply(eig)
    apply(solve)
    apply(inverse)
    running_sum()
    offset_and_order()
    say(min(n, 4096))
    """,
)
def kernels(ti, n):
    array, spaced, vectors, ndarray = (
        np.zeros(n, np.float32),
        np.zeros(2 * n, np.float32),
        noise(n, 3),
        ti.ndarray(float, n),
    )
    x, out = ti.Matrix.field(3, 3, float, n), ti.field(float, n)
    grid = ti.field(float, (math.isqrt(n),) * 2, order="ji", offset=(-2, -2))
    x.from_numpy(noise(n, 3, 3))

    @ti.kernel
    def double(values: ti.types.ndarray()):
        for i in values:
            values[i] *= 2

    def doubled(values):
        double(values)
        return values

    @ti.kernel
    def lengths(points: ti.types.ndarray(ti.math.vec3), found: ti.types.ndarray()):
        for i in points:
            found[i] = points[i].norm()

    @ti.kernel
    def apply(function: ti.template()):
        for i in x:
            out[i] = function(x[i], i)

    @ti.func
    def operators(m, i):
        return (i // 3 % 7 ^ i >> 2) + m[0, 0] ** 2 / (1 + i) + m[0, 1] % 0.3

    @ti.func
    def narrow_types(m, i):
        return ti.f16(m[0, 0]) * ti.f16(m[0, 1]) + ti.u1(m[0, 2] > 0.5) + ti.u8(i)

    @ti.func
    def slices(m, i):
        return m[0, :].zyx.dot(m[:, 1]) + m[:2, 1:].sum()

    @ti.func
    def run_time_indices(m, i):
        m[i % 3, 1] = 2
        return m[1, i % 3]

    @ti.func
    def comprehension(m, i):
        return ti.Vector([m[k, k] * math.pi for k in ti.static(range(3))]).sum()

    @ti.dataclass
    class Ball:
        radius: float
        centre: ti.math.vec3

        @ti.func
        def distance(self, point):
            return (point - self.centre).norm() - self.radius

    @ti.func
    def methods(m, i):
        return Ball(m[0, 0], m[1, :]).distance(m[2, :])

    @ti.real_func
    def triangle(k: int) -> int:
        if k == 0:
            return 0
        return k + triangle(k - 1)

    @ti.func
    def recursion(m, i):
        return triangle(i % 8)

    @ti.real_func
    def bump(value: ti.ref(ti.f32)):
        value += 1

    @ti.func
    def reference(m, i):
        value = m[0, 0]
        bump(value)
        return value

    @ti.func
    def asserting(m, i):
        assert m[0, 0] >= 0, "negative"
        return m[0, 0]

    @ti.func
    def maths(m, i):
        return ti.math.smoothstep(0, 1, m[0, 0]) + ti.atan2(m[0, 1], m[0, 2]) + ti.exp(m[1, 1])

    @ti.func
    def random(m, i):
        return ti.random() + ti.randn()

    @ti.func
    def svd(m, i):
        u, s, v = ti.svd(m)
        return (u @ s + v).sum()

    @ti.func
    def polar_decompose(m, i):
        r, s = ti.polar_decompose(m)
        return (r + s).sum()

    @ti.func
    def sym_eig(m, i):
        roots, axes = ti.sym_eig(m + m.transpose())
        return (axes @ roots).sum()

    @ti.func
    def eig(m, i):
        roots, axes = ti.eig(m[:2, :2])
        return roots.sum() + axes.sum()

    @ti.func
    def solve(m, i):
        return ti.solve(m, m[0, :]).sum()

    @ti.func
    def inverse(m, i):
        return m.inverse().sum() + m.determinant()

    @ti.kernel
    def running_sum():
        ti.loop_config(serialize=True)
        for i in range(1, n):
            out[i] = 0.5 * out[i - 1] + 1

    @ti.kernel
    def offset_and_order():
        for i, j in grid:
            grid[i, j] = i - j

    @ti.kernel
    def say(lines: int):
        for i in range(lines):
            print(i, out[i])

    return locals()


@feature(
    [32, 1024],
    """
    ti.tools.imwrite(image, "a.png")
    ti.tools.imwrite(image, "a.jpg")
    ti.tools.imwrite(image, "a.bmp")
    ti.tools.imread("a.png")
    ti.tools.imread("a.jpg")
    ti.tools.imresize(image, n // 2)
    video.write_frame(image)
    ply().export("a.ply")
    ply().export_ascii("a.ply")
    """,
)
def tools(ti, n):
    image, points = np.sin(np.indices((n, n, 3)).sum(0, np.float32) / 9) ** 2 + noise(n, n, 3) / 50, noise(3, 8 * n)
    video = ti.tools.VideoManager("video", automatic_build=False)

    def ply():
        writer = ti.tools.PLYWriter(num_vertices=8 * n)
        writer.add_vertex_pos(*points)
        return writer

    return locals()


# fieldnote draws a frame only when it is looked at, so each row looks.
@feature(
    [64, 512],
    """
    look()
    gui.set_image(colours); look()
    gui.set_image(heat); look()
    gui.set_image(pixels); look()
    gui.contour(heat); look()
    gui.circles(a, radius=2); look()
    gui.lines(a, b); look()
    gui.triangles(a, b, c); look()
    gui.arrows(a, b - a); look()
    gui.vector_field(flow, arrow_spacing=16); look()
    [gui.circle(each, radius=2) for each in some]; look()
    [gui.line(each, (0.5, 0.5)) for each in some]; look()
    gui.text("The quick brown fox", (0.1, 0.5)); look()
    gui.set_image(colours); gui.show()
    gui.set_image(colours); gui.show("a.png")
    """,
)
def gui(ti, n):
    gui, pixels = ti.GUI(res=n, show_gui=False), noise(n, n, 3)
    gui.fps_limit = None
    heat, flow, colours = ti.field(float, (n, n)), ti.Vector.field(2, float, (n, n)), ti.Vector.field(3, float, (n, n))
    heat.from_numpy(pixels[..., 0]), flow.from_numpy(pixels[..., :2]), colours.from_numpy(pixels)
    a, b, c = 0.95 * noise(n * n // 32, 2) + noise(3, n * n // 32, 2)[:, ::-1] / 20
    some = a[:n].tolist()

    def look():
        gui.get_image()
        gui.clear()

    return locals()


@feature(
    [1],
    """
    tick()
    ti.sync()
    ti.profiler.query_kernel_profiler_info("tick")
    ti.profiler.print_kernel_profiler_info()
    define()()
    ti.init(ti.cpu, offline_cache=False)
    subprocess.run([sys.executable, "-c", f"import {ti.__name__}"])
    """,
)
def session(ti, n):
    ti.init(ti.cpu, kernel_profiler=True, offline_cache=False)
    clock = ti.field(float, ())

    def define():
        @ti.kernel
        def tick():
            clock[None] += 1

        return tick

    tick = define()
    return locals()


names = {}


def prepare(engine: str, name: str, size: int, folder: str) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.chdir(folder)
    ti = importlib.import_module(engine)
    ti.init(ti.cpu, offline_cache=False, log_level=ti.ERROR)
    names.clear()
    names.update(FEATURES[name][0](ti, size), np=np, copy=copy, pickle=pickle, subprocess=subprocess, sys=sys)


def seconds(statement: str, budget: float) -> float:
    timer = timeit.Timer(statement, globals=names)
    timer.timeit(1)
    once = timer.timeit(1)
    number = max(1, int(budget / 5 / once))
    return min(once, *(each / number for each in timer.repeat(5 if once < budget else 1, number)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FEATURES))
    parser.add_argument("--budget", type=float, default=0.05, help="about how many seconds to time a row for")
    args = parser.parse_args()
    os.environ |= {"TI_SKIP_VERSION_CHECK": "ON", "PYTHONWARNINGS": "ignore"}

    print("| feature | size | Taichi, µs | ours, µs | gain |\n|---|--:|--:|--:|--:|")
    gains = []
    with ExitStack() as stack:
        folder, spawn = (
            stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")),
            multiprocessing.get_context("spawn"),
        )
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in ENGINES]
        for name, size in [(each, size) for each in args.names for size in FEATURES[each][1]]:
            for pool, engine in zip(pools, ENGINES):
                pool.submit(prepare, engine, name, size, folder).result()
            for row in FEATURES[name][2]:
                statement, _, nearest = row.partition(" | ")
                turns = zip(pools, [nearest or statement, statement])
                theirs, ours = (pool.submit(seconds, each, args.budget).result() for pool, each in turns)
                gains.append(theirs / ours)
                print(
                    f"| `{statement}` | {size} | {theirs * 1e6:.2f} | {ours * 1e6:.2f} | {gains[-1]:.2f}x |", flush=True
                )
    mean, lost = statistics.geometric_mean(gains), sum(gain < 1 for gain in gains)
    print(f"\n{len(gains)} rows, {lost} lost. The geometric mean is {mean:.1f}x, and the least {min(gains):.2f}x.")


if __name__ == "__main__":
    main()
