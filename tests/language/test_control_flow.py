"""Loops, branches and what is decided at compile time."""

import itertools

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")


def test_ranges_with_any_step():
    @ti.kernel
    def run(begin: int, end: int, step: int) -> int:
        total = 0
        for i in range(begin, end, step):
            total += i * i + 1
        return total

    for bounds in itertools.product([-5, 0, 9], [-6, 0, 10], [-3, -1, 1, 4]):
        assert run(*bounds) == sum(i * i + 1 for i in range(*bounds))
    with pytest.raises(ti.TaichiRuntimeError, match="step"):
        run(0, 5, 0)


def test_loop_bounds_may_need_64_bits():
    @ti.kernel
    def last(begin: ti.i64) -> ti.i64:
        best = ti.i64(0)
        for i in range(begin, begin + 10):
            ti.atomic_max(best, i)
        return best

    assert last(2**40) == 2**40 + 9


def collatz_steps(n):
    steps = 0
    while True:
        if n == 1:
            break
        steps += 1
        if n % 2 == 0:
            n //= 2
            continue
        n = 3 * n + 1
    return steps


def test_while_with_break_and_continue_differs_by_lane():
    steps, compiled = ti.field(ti.i32, 37), ti.func(collatz_steps)

    @ti.kernel
    def run():
        for i in steps:
            if i == 0:
                continue
            steps[i] = compiled(i)

    run()
    assert steps.to_numpy().tolist() == [0, *map(collatz_steps, range(1, 37))]


def test_break_leaves_a_whole_ndrange():
    @ti.kernel
    def visits(stop: int) -> int:
        count = 0
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange(4, (2, 7)):
            if i * 10 + j == stop:
                break
            count += 1
        return count

    assert [visits(2), visits(14), visits(99)] == [0, 7, 20]


def test_a_loop_under_a_known_condition_is_serial_as_under_any_other():
    enabled = True

    @ti.kernel
    def run() -> int:
        digits = 0
        if enabled:
            for i in range(1, 6):
                digits = digits * 10 + i
        return digits

    assert run() == 12345


@pytest.mark.parametrize("order", ["ijk", "kij"])
def test_struct_for_visits_each_cell_of_an_offset_field(order):
    grid = ti.Vector.field(3, ti.i32, (2, 3, 5), offset=(-1, 10, 0), order=order)

    @ti.kernel
    def run():
        for cell in ti.grouped(grid):
            grid[cell] += cell

    run()
    np.testing.assert_array_equal(grid.to_numpy(), np.moveaxis(np.mgrid[-1:1, 10:13, 0:5], 0, -1))


def test_static_loops_unroll_over_anything_iterable():
    fields = {name: ti.field(ti.i32, ()) for name in "abc"}

    @ti.kernel
    def run(x: int):
        for k, (name, field) in ti.static(enumerate(fields.items(), 1)):
            if ti.static(name == "b"):
                continue
            for offset in ti.static(ti.grouped(ti.ndrange(k, 2))):
                field[None] += x + offset.x

    run(10)
    assert [field[None] for field in fields.values()] == [20, 0, 66]


def test_lists_tuples_dicts_and_comprehensions():
    weights = [0.5, 1.5, 2.5]

    @ti.kernel
    def run(x: float, i: int) -> ti.types.vector(4, float):
        powers = [x**k for k in range(4) if k != 1]
        powers[0] += 10
        table = {"twice": 2 * x, **{k: k * x for k in (3, 4)}}
        a, b = table["twice"], table[4]
        a, b = b, a
        return [sum(p * w for p, w in zip(powers, weights)), a - b, weights[i], powers[i]]

    assert run(2, 1).to_list() == [5.5 + 6 + 20, 4, 1.5, 4]


def test_a_variable_ends_with_its_block():
    @ti.kernel
    def run(flag: bool) -> float:
        total = 0.0
        if flag:
            part = 1
            total += part
        part = 0.25
        return total + part

    assert run(True) == 1.25


def test_random_numbers_repeat_with_their_seed(arch):
    noise = ti.field(ti.f32, 4096)

    @ti.kernel
    def draw():
        for i in noise:
            noise[i] = ti.random()

    def sample(seed):
        arch(random_seed=seed)
        draw()
        return noise.to_numpy()

    first = sample(1)
    assert abs(first.mean() - 0.5) < 0.03
    assert np.array_equal(first, sample(1))
    assert not np.array_equal(first, sample(2))


def test_a_chain_of_comparisons_stops_at_the_first_that_fails(arch):
    limits = ti.field(ti.i32, 4)
    limits.fill(9)

    @ti.kernel
    def fits(i: ti.i32) -> ti.i32:
        return 0 <= i < 4 < limits[i]

    assert [fits(i) for i in (-1, 3, 4)] == [0, 1, 0]


def test_an_insertion_sort_in_each_iteration(arch):
    values = np.random.default_rng(0).integers(0, 30, (70, 7), dtype=np.int32)
    rows = ti.Vector.field(7, ti.i32, 70)
    rows.from_numpy(values)

    @ti.kernel
    def sort():
        for i in rows:
            row = rows[i]
            for k in range(1, 7):
                value, place = row[k], k
                while place > 0 and row[place - 1] > value:
                    row[place] = row[place - 1]
                    place -= 1
                row[place] = value
            rows[i] = row

    sort()
    assert np.array_equal(rows.to_numpy(), np.sort(values))
