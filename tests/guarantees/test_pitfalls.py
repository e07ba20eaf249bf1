"""Programs of the kinds that make kernel compilers crash, or answer wrongly in silence."""

import functools

import fieldnote as ti
import numpy as np
import pytest

from .cells import run_cell


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("index", [-1, 8, 10**9])
def test_a_stray_write_raises_and_changes_no_field(arch, debug, index):
    arch(debug=debug)
    fields = [ti.field(ti.i32) for _ in range(3)]
    ti.root.dense(ti.i, 8).place(*fields)

    @ti.kernel
    def poke(at: int):
        fields[1][at] = 1

    with pytest.raises(IndexError):
        poke(index)
        ti.sync()
    with pytest.raises(IndexError):
        fields[1][index] = 1
    with pytest.raises(IndexError):
        fields[1][index]
    assert not any(field.to_numpy().any() for field in fields)


def test_a_negative_integer_power_raises(arch):
    @ti.kernel
    def power(base: int, exponent: int) -> int:
        return base**exponent

    with pytest.raises(ti.TaichiRuntimeError, match="negative power"):
        power(3, -2)
    assert power(3, 4) == 81


def test_an_assignment_that_iterations_share_is_a_reduction_or_runs_in_order(arch):
    heights = np.random.default_rng(0).permutation(50_000).astype(np.int32)

    @ti.kernel
    def summit(values: ti.types.ndarray()) -> int:
        top = -1
        for i in values:
            top = max(top, values[i])
        return top

    @ti.kernel
    def racing(values: ti.types.ndarray()) -> int:
        top = -1
        for i in values:
            top = top // 2 + values[i]
        return top

    assert summit(heights) == 49_999
    with pytest.warns(UserWarning, match="would race"):
        assert racing(heights) == functools.reduce(lambda top, value: top // 2 + value, heights, -1)


def test_a_long_single_precision_sum_keeps_its_digits(arch):
    total, count = ti.field(ti.f32, ()), 25_000_000

    @ti.kernel
    def add(term: ti.f32):
        for i in range(count):
            total[None] += term * (1 + i % 2)

    add(0.7)
    assert total[None] == pytest.approx(1.05 * count, rel=1e-4)


def test_a_loop_nest_may_have_more_than_four_billion_iterations():
    ti.init(arch=ti.cpu, offline_cache=False)

    @ti.kernel
    def corner(side: int) -> int:
        found = 0
        for i, j in ti.ndrange(side, side):
            if i >= side - 2:
                found += j % 2
        return found

    assert corner(66_000) == 66_000


def test_a_sparse_grid_may_have_more_than_four_billion_cells(arch):
    marks, side = ti.field(ti.i32), 1 << 17
    ti.root.pointer(ti.ij, 64).pointer(ti.ij, 128).dense(ti.ij, 16).place(marks)
    # These agree in the low 32 bits of their positions.
    rows = [5, 5 + (1 << 15), side - (1 << 15) + 5]
    for number, row in enumerate(rows):
        marks[row, 9] = 10**number

    @ti.kernel
    def moment() -> int:
        total = 0
        for i, j in marks:
            total += i * marks[i, j]
        return total

    assert moment() == rows[0] + 10 * rows[1] + 100 * rows[2]


def test_a_read_sees_the_last_write_however_it_is_spelled(arch):
    pairs, seen = ti.Vector.field(2, int, 3), ti.Vector.field(2, int, 4)

    @ti.func
    def part(cell, which):
        return pairs[cell][which]

    @ti.kernel
    def shuffle(one: int):
        pairs[1] = [4, 5]
        seen[0] = [part(1, one), part(one, 0)]
        pairs[1][0] = 6
        seen[1] = pairs[1]
        pairs[1][1] = 7
        ti.loop_config(serialize=True)
        for cell in range(3):
            pairs[cell] += 10
            seen[2] += pairs[1]
        local = ti.Vector([1, 2])
        before = local[one]
        if one > 5:
            seen[0] = [0, 0]
        local = ti.Vector([8, 9])
        seen[3] = [before, local[one]]

    shuffle(1)
    assert seen.to_numpy().tolist() == [[5, 4], [6, 5], [38, 41], [2, 9]]


def test_a_write_to_a_vector_argument_is_seen_by_the_kernel_alone(arch):
    @ti.kernel
    def lifted(point: ti.math.ivec2) -> int:
        point[1] += 10
        return point.sum()

    given = ti.math.ivec2(1, 2)
    assert (lifted(given), given[1]) == (13, 2)


def test_a_large_local_matrix_is_indexed_at_run_time(arch):
    # Mesa takes seconds over two copies of the larger one.
    size = 64 if arch.name == "cpu" else 12

    @ti.func
    def apply(weights, x):
        y = ti.Vector.zero(int, size)
        for row in range(size):
            for column in range(size):
                y[row] += weights[row, column] * x[column]
        return y

    @ti.kernel
    def entry(at: int) -> int:
        weights = ti.Matrix.zero(int, size, size)
        ti.loop_config(serialize=True)
        for row in range(size):
            weights[row, (row + at) % size] = row
        x = ti.Vector([column for column in ti.static(range(size))])
        y = ti.Vector.zero(int, size)
        for _ in range(1):
            y = apply(weights, x)
        return y[at]

    assert entry(5) == 5 * 10


def test_kernels_that_differ_only_in_a_callee_share_no_code(arch):
    text = """
@ti.real_func
def odd(n: int) -> int:
    if n == 0:
        return {}
    return even(n - 1)

@ti.real_func
def even(n: int) -> int:
    if n == 0:
        return 1
    return odd(n - 1)

@ti.kernel
def parity(n: int) -> int:
    return even(n)
"""
    assert [run_cell(text.format(answer), {"ti": ti})["parity"](5) for answer in (0, 7)] == [0, 7]


def test_nor_after_a_restart(script):
    text = """
import fieldnote as ti

@ti.real_func
def down(n: int) -> int:
    if n <= 0:
        return {0}
    return up(n - 3)

@ti.real_func
def up(n: int) -> int:
    return down(n + 1)

@ti.kernel
def land(n: int) -> int:
    return up(n)

assert land(9) == {0}
"""
    assert [script(text.format(answer)).wait(60) for answer in (1, 2)] == [0, 0]


def test_an_inner_loop_over_an_ndarray_counts_in_the_gradient(arch):
    charges, potential = ti.ndarray(float, 3, needs_grad=True), ti.ndarray(float, 5, needs_grad=True)

    @ti.kernel
    def superpose(sources: ti.types.ndarray(), targets: ti.types.ndarray()):
        for i in targets:
            for j in sources:
                targets[i] += (i + j) * sources[j]

    superpose(charges, potential)
    potential.grad.fill(1)
    superpose.grad(charges, potential)
    assert charges.grad.to_numpy().tolist() == [10, 15, 20]


def test_a_sparse_matrix_takes_many_triplets_from_an_ndarray():
    ti.init(arch=ti.cpu, offline_cache=False)
    rng, dense = np.random.default_rng(0), np.zeros((40, 40))
    rows, columns = divmod(rng.permutation(1600)[:900], 40)
    dense[rows, columns] = rng.integers(1, 9, 900)
    triplets, matrix = ti.Vector.ndarray(3, float, 900), ti.linalg.SparseMatrix(40, 40)
    triplets.from_numpy(np.stack([rows, columns, dense[rows, columns]], axis=1))
    matrix.build_from_ndarray(triplets)
    assert [[matrix[i, j] for j in range(40)] for i in range(40)] == dense.tolist()


def test_an_array_and_a_window_need_neither_init_nor_a_display(script, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    text = """
import fieldnote as ti

array = ti.ndarray(ti.i32, 4)
array[2] = 7
assert array.to_numpy().tolist() == [0, 0, 7, 0]
gui = ti.GUI("window", 32, background_color=0xFFFFFF)
assert gui.get_image().min() == 1
gui.show()
"""
    assert script(text).wait(60) == 0
