"""Operators, casts and the types that they give."""

import math
import operator

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")

PAIRS = [(7, 2), (-7, 2), (7, -2), (-7, -2), (0, 5), (6, 3)]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, min, max]


@pytest.mark.parametrize("dtype", [ti.i32, ti.f32])
def test_operators_agree_with_python_at_run_time_and_at_compile_time(dtype):
    operators = ARITHMETIC + COMPARISONS + [operator.and_, operator.or_, operator.xor] * (dtype == ti.i32)
    result = ti.types.vector(len(operators), ti.f32)

    @ti.kernel
    def dynamic(a: dtype, b: dtype) -> result:
        return [float(op(a, b)) for op in operators]

    for a, b in PAIRS:
        expected = [float(op(a, b)) for op in operators]
        assert dynamic(a, b).to_list() == pytest.approx(expected)
        assert [float(op(ti.Vector([a]), b)[0]) for op in ARITHMETIC[:6]] == expected[:6]


@pytest.mark.parametrize(
    "left, op, right, expected",
    [
        (ti.i32, operator.add, ti.f32, ti.f32),
        (ti.i8, operator.add, ti.i16, ti.i16),
        (ti.i32, operator.mul, ti.u32, ti.u32),
        (ti.i64, operator.sub, ti.u32, ti.i64),
        (ti.i64, operator.add, ti.f16, ti.f16),
        (ti.i32, operator.truediv, ti.i32, ti.f32),
        (ti.u8, operator.lshift, ti.i32, ti.u8),
        (ti.i32, operator.pow, ti.i64, ti.i32),
        (ti.f64, operator.lt, ti.i32, ti.u1),
        (ti.u1, operator.add, ti.u1, ti.i32),
    ],
)
def test_promotion(left, op, right, expected):
    @ti.kernel
    def has_expected_type() -> bool:
        return ti.static(op(ti.cast(1, left), ti.cast(1, right)).dtype == expected)

    assert has_expected_type()


@pytest.mark.filterwarnings("ignore:.*lose their fractions")
def test_a_variable_keeps_the_type_of_its_first_value():
    @ti.kernel
    def run() -> ti.types.vector(3, float):
        whole, real = 1, 1.0
        whole = 2.75
        real = 3
        scaled = 10
        scaled *= 0.5
        return [whole, real / 2, scaled]

    assert run().to_list() == [2, 1.5, 5]


def test_integers_wrap_and_shifts_follow_the_sign():
    @ti.kernel
    def run(big: ti.i32, byte: ti.u8) -> ti.types.vector(5, ti.i32):
        return [big + 1, byte + ti.u8(10), -big >> 28, ti.bit_shr(-big, 28), ti.raw_div(-7, byte - 248)]

    assert run(2**31 - 1, 250).to_list() == [-(2**31), 4, -8, 8, -3]


def test_a_python_float_is_rounded_once_to_the_type_that_it_meets():
    @ti.kernel
    def run(x: ti.f64) -> ti.f64:
        return x * 0.1

    assert run(3) == 3 * 0.1


def test_default_types_reach_types_that_were_made_earlier(arch):
    pair = ti.types.vector(2, float)

    @ti.kernel
    def third(n: int) -> pair:
        return pair(1 / n, n * n)

    assert third(3)[0] == np.float32(1 / 3)
    arch(default_fp=ti.f64, default_ip=ti.i64)
    assert third(3)[0] == 1 / 3
    assert third(2**20)[1] == 2**40


def test_logic_gives_the_deciding_operand_and_skips_the_rest():
    data = ti.field(ti.i32, 4)
    data.fill(9)

    @ti.kernel
    def run(i: int) -> ti.types.vector(4, int):
        return [i < 4 and data[i], i >= 4 or data[i], data[i] if i < 4 else -1, ti.select(i < 4, data[i], -2)]

    assert run(2).to_list() == [9, 9, 9, 9]
    assert run(400).to_list() == [0, 1, -1, -2]


def test_maths_of_python_and_numpy_works_on_run_time_values():
    functions = [math.sin, math.atan, math.sinh, math.cosh, math.log2, math.floor, np.arccos, np.sqrt, np.sign, round]

    @ti.kernel
    def run(x: float) -> ti.types.vector(len(functions) + 2, float):
        return [f(x) for f in functions] + [math.hypot(x, 2), np.clip(x, 0, 0.5)]

    assert run(0.7).to_list() == pytest.approx([f(0.7) for f in functions] + [math.hypot(0.7, 2), 0.5], rel=1e-4)


@pytest.mark.parametrize("x", [0.0, 1.0, -12.5, 3e-20, math.inf])
def test_frexp(x):
    @ti.kernel
    def run(x: float) -> (float, int):
        return ti.frexp(x)

    assert run(x) == math.frexp(np.float32(x))
    assert ti.frexp(x) == math.frexp(x)


def test_atomics_give_the_old_value_and_lose_no_update():
    tickets, counter = ti.field(ti.i32, 1000), ti.field(ti.i32, ())

    @ti.kernel
    def run() -> ti.types.vector(3, int):
        total, best, bits = 0, -1, 0
        for i in tickets:
            tickets[i] = ti.atomic_add(counter[None], 1)
            total -= i
            best = max(best, i)
            bits |= 1 << i % 5
        return [total, best, bits]

    assert run().to_list() == [-499500, 999, 31]
    assert sorted(tickets.to_numpy()) == list(range(1000))


def test_debug_mode_warns_of_overflow(arch, capsys):
    arch(debug=True)

    @ti.kernel
    def run(a: ti.i32, b: ti.i32) -> ti.i32:
        return a * b - b

    assert run(-46340, 46340) == -46340 * 46341
    assert capsys.readouterr().out == ""
    run(2**16, 2**16)
    assert "Multiplication overflow" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [ti.i8, ti.u8, ti.i16, ti.u16, ti.i32, ti.u32], ids=str)
def test_division_by_an_argument_is_exact_beside_every_multiple(dtype):
    @ti.kernel
    def divide(values: ti.types.ndarray(), divisor: dtype, out: ti.types.ndarray()):
        for i in values:
            out[0, i], out[1, i] = values[i] // divisor, values[i] % divisor

    limits, rng = np.iinfo(dtype.numpy_name), np.random.default_rng(0)
    for divisor in [1, 3, 7, 49, 107, limits.max // 3, limits.max, *[-3, limits.min] * (limits.min < 0)]:
        multiples = np.append(rng.integers(limits.min, limits.max, 60), [limits.min, limits.max]) // divisor * divisor
        values = (multiples[:, None] + [-1, 0, 1]).ravel().clip(limits.min, limits.max)
        out = np.zeros((2, len(values)), np.int64)
        divide(values.astype(limits.dtype), divisor, out)
        assert np.array_equal(out, np.divmod(values, divisor))
