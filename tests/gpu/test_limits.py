"""No limit of a device leaks through."""

import math
from concurrent.futures import ThreadPoolExecutor

import fieldnote as ti
import numpy as np
import pytest


def test_more_groups_than_one_dispatch_takes(fast_gpu):
    count = 64 * 65_535 + 1000
    ends = ti.field(ti.i32, 2)

    @ti.kernel
    def visit(rounds: ti.i32):
        for i in range(count):
            value = i
            for _ in range(rounds):  # With a loop of unknown length, each thread takes one iteration.
                value += 1
            if i == 0 or i == count - 1:
                ends[int(i > 0)] = value

    visit(1)
    assert ends.to_numpy().tolist() == [1, count]


def test_a_field_larger_than_one_binding(fast_gpu):
    count = 35_000_000
    big = ti.field(ti.i32, count)

    @ti.kernel
    def mark():
        for i in range(35):
            big[i * 1_000_000 + 999_999] = i
            big[0] += i

    @ti.kernel
    def total() -> ti.i32:
        result = 0
        for i in range(35):
            result += big[i * 1_000_000 + 999_999]
        return result

    mark()
    assert (total(), big[0], big[count - 1]) == (595, 595, 34)


def test_forty_fields_of_several_types_in_one_loop(gpu):
    types = [ti.f32, ti.i32, ti.u8, ti.f64, ti.i16]
    fields = [ti.field(types[number % 5], 100) for number in range(40)]
    total = ti.field(ti.f32, 100)

    @ti.kernel
    def spread():
        for i in total:
            for number in ti.static(range(40)):
                fields[number][i] = i + number

    @ti.kernel
    def gather():
        for i in total:
            for number in ti.static(range(40)):
                total[i] += fields[number][99 - i]

    spread()
    gather()
    assert total.to_numpy().tolist() == [40 * (99 - i) + 780 for i in range(100)]


@pytest.mark.parametrize("dtype", [ti.u1, ti.i8, ti.u16, ti.f16], ids=str)
def test_neighbouring_small_elements_do_not_disturb_each_other(gpu, dtype):
    values = (np.arange(1001) % 7).astype(dtype.numpy_name)
    field = ti.field(dtype, len(values))
    field.from_numpy(values)

    @ti.kernel
    def clear_some():
        for i in field:
            if i % 3 != 0:
                field[i] = ti.cast(i % 2, dtype)

    clear_some()
    positions = np.arange(len(values))
    assert np.array_equal(field.to_numpy(), np.where(positions % 3, positions % 2, values))


@pytest.mark.parametrize("dtype", [ti.i8, ti.u16, ti.f16, ti.i32, ti.f32, ti.i64, ti.f64], ids=str)
def test_contended_atomics_lose_nothing(gpu, dtype):
    sums, peaks = ti.field(dtype, 30), ti.field(dtype, 30)

    @ti.kernel
    def scatter():
        for i in range(3000):
            sums[i * 7 % 30] += ti.cast(1, dtype)
            ti.atomic_max(peaks[i % 30], ti.cast(i // 30, dtype))

    scatter()
    assert (sums.to_numpy().tolist(), peaks.to_numpy().tolist()) == ([100] * 30, [99] * 30)


def test_64_bit_reductions_and_maths(gpu):
    @ti.kernel
    def sums(count: ti.i32, step: ti.f64) -> tuple[ti.i64, ti.f64]:
        whole, real = ti.i64(0), ti.f64(0.0)
        for i in range(count):
            whole += ti.cast(i, ti.i64) << 33
            real += ti.sin(ti.floor(i * step))
        return whole, real

    step = 1e10 + 0.25
    whole, real = sums(2000, step)
    assert whole == sum(range(2000)) << 33
    assert real == pytest.approx(sum(math.sin(math.floor(i * step)) for i in range(2000)), abs=1e-11)


@pytest.mark.parametrize("dtype", [ti.i64, ti.u64], ids=str)
def test_nested_64_bit_bounds(gpu, dtype):
    out = ti.field(dtype, 12)

    @ti.kernel
    def bound(step: ti.i32):
        for i in out:
            out[i] = ti.max(ti.max(ti.min(ti.min(ti.cast(i * step, dtype), 8), 7), 1), 2)

    bound(1)
    assert out.to_numpy().tolist() == np.arange(12).clip(2, 7).tolist()


def test_a_loop_whose_length_is_on_the_device(gpu):
    length, visits = ti.field(ti.i32, ()), ti.field(ti.i32, (70, 70))

    @ti.kernel
    def visit():
        length[None] += 33
        for i, j in ti.ndrange(length[None], (1, length[None])):
            visits[i, j] += 1

    visit()
    visit()
    assert visits.to_numpy().sum() == 33 * 32 + 66 * 65


def test_a_long_loop_runs_to_its_end_or_raises(fast_gpu):
    state = ti.field(ti.u32, 4)

    @ti.kernel
    def stir(rounds: ti.i32):
        for i in state:
            value = ti.u32(0)
            for k in range(rounds):
                value = value * 31 + ti.u32(k)
            state[i] = value

    def expected(rounds):
        return sum(k * pow(31, rounds - 1 - k, 2**32) for k in range(rounds)) % 2**32

    stir(60_000)
    assert state[3] == expected(60_000)
    stir(70_000)
    if fast_gpu.device["is_software"]:
        with pytest.raises(ti.TaichiRuntimeError, match=r"ended a loop.*range\(rounds\)"):
            ti.sync()
        assert state[3] == expected(60_000)
    else:
        assert state[3] == expected(70_000)


def test_nan_and_infinity_survive_constant_operands(gpu):
    @ti.kernel
    def blow_up(x: ti.f32) -> ti.types.vector(4, ti.f32):
        return ti.Vector([x * 0.0, x - x, 1.0 / (x * 0.0), x / 0.0])

    assert np.array_equal(blow_up(math.inf).to_numpy(), [np.nan, np.nan, np.nan, np.inf], equal_nan=True)
    assert blow_up(2).to_numpy().tolist() == [0, 0, np.inf, np.inf]


def test_more_arguments_than_fit_in_push_constants(gpu):
    @ti.kernel
    def total(values: ti.types.vector(80, ti.i32), rounds: ti.i32) -> ti.i32:
        result = values[79]
        for _ in range(rounds):
            result += values.sum()
        return result

    assert total(ti.Vector(list(range(80))), 2) == 79 + 2 * 3160


def test_a_large_local_matrix_in_serial_code(gpu):
    @ti.kernel
    def paths(n: ti.i32) -> ti.i32:
        ways = ti.Matrix.zero(ti.i32, 16, 16)
        ti.loop_config(serialize=True)
        for row, column in ti.ndrange(n, n):
            ways[row, column] += 1 if row == 0 or column == 0 else ways[row - 1, column] + ways[row, column - 1]
        return ways[n - 1, n - 1]

    assert [paths(16), paths(5)] == [math.comb(30, 15), math.comb(8, 4)]


def test_any_thread_may_launch(gpu):
    @ti.kernel
    def add(field: ti.template(), amount: ti.i32):
        for i in field:
            field[i] += amount

    def work(amount):
        field = ti.field(ti.i32, 9)
        for _ in range(10):
            add(field, amount)
        return field[8]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(0, 80, 10))


def test_a_loop_of_sines_may_meet_a_huge_angle_late(gpu):
    starts, sums = ti.field(ti.f32, 3), ti.field(ti.f32, 3)
    starts.from_numpy(np.array([2.0**-30, 1.0, 2.0**40]))

    @ti.kernel
    def add_sines(count: ti.i32):
        for i in sums:
            angle, total = starts[i], 0.0
            for _ in range(count):
                total += ti.sin(angle)
                angle *= 2
            sums[i] = total

    add_sines(40)
    angles = starts.to_numpy().astype(float)[:, None] * 2.0 ** np.arange(40)
    np.testing.assert_allclose(sums.to_numpy(), np.sin(angles).sum(axis=1), atol=1e-5)


def test_a_long_chain_of_arithmetic_on_arguments_may_choose_an_element(gpu):
    table = ti.field(ti.i32, 64)
    table.from_numpy(np.arange(64, dtype=np.int32))

    def scramble(key):
        for _ in range(60):
            key = (key ^ (key >> 3)) * 5 & 0xFFFF
        return key % 64

    @ti.kernel
    def look_up(key: ti.i32) -> ti.i32:
        return table[scramble(key)]

    assert look_up(1234) == scramble(1234)
