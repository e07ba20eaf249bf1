"""Arguments, results, and every kind of function that a kernel can call."""

import bisect
import collections
import dataclasses
import functools
import math

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")

vec2 = ti.types.vector(2, float)


def test_keyword_and_default_arguments():
    @ti.func
    def affine(x, scale=2, *, shift=0):
        return x * scale + shift

    @ti.kernel
    def run(x: int, scale: int = 5) -> ti.types.vector(3, int):
        return [affine(x), affine(shift=1, x=x), affine(x, **{"scale": scale})]

    assert run(3).to_list() == [6, 7, 15]
    assert run(scale=7, x=1).to_list() == [2, 3, 7]


def test_arguments_are_copied_unless_they_are_templates():
    @ti.func
    def bump(copy, shared: ti.template()):
        copy.x += 1
        shared.x += 1

    @ti.kernel
    def run(start: vec2) -> (vec2, vec2):
        a, b = start, start
        bump(a, b)
        return a, b

    assert [v.to_list() for v in run(vec2(1, 2))] == [[1, 2], [2, 2]]


def test_structs_tuples_and_argpacks_pass_both_ways():
    inner = ti.types.struct(at=vec2, flag=bool)
    pack = ti.types.argpack(gain=ti.f32, inner=inner)

    @ti.kernel
    def run(p: pack, pair: tuple[int, float]) -> tuple[inner, ti.u64]:
        return inner(p.inner.at * p.gain + pair[1], not p.inner.flag), ti.u64(2**63) + pair[0]

    result, big = run(pack(2, inner([1, 2], False)), (5, 0.5))
    assert (result.at.to_list(), result.flag, big) == ([2.5, 4.5], True, 2**63 + 5)


def test_an_argpack_may_hold_arrays():
    pack = ti.types.argpack(data=ti.types.ndarray(ndim=1), options=ti.types.argpack(gain=int))

    @ti.kernel
    def scale(p: pack, shift: int):
        for i in p.data:
            p.data[i] = p.data[i] * p.options.gain + shift

    given = pack(np.arange(3, dtype=np.int32), ti.ArgPack(gain=2))
    scale(given, 1)
    given.options.gain = 10
    scale(given, 0)
    assert given.data.tolist() == [10, 30, 50]


class Complex:
    def __init__(self, real, imag=0):
        self.real, self.imag = real, imag

    def __mul__(self, other):
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __radd__(self, number):
        return Complex(self.real + number, self.imag)


def test_python_objects_may_hold_run_time_values():
    Span = collections.namedtuple("Span", "low high", defaults=[9])
    turn = Complex(0, 1)

    @ti.dataclass
    class Money:
        cents: int

        @ti.func
        def __neg__(self):
            return Money(-self.cents)

    @ti.kernel
    def run(x: int) -> ti.types.vector(5, int):
        z = 1 + turn * Complex(x, 2)
        z.imag += 10
        low, *others = Span(x)
        return [z.real, z.imag, low, others[0], (-Money(x)).cents]

    assert run(5).to_list() == [-1, 15, 5, 9, -5]

    @ti.kernel
    def conditional(x: int):
        z = Complex(x)
        if x:
            z.real = 1

    with pytest.raises(ti.TaichiSyntaxError, match="run-time condition"):
        conditional(1)


def test_plain_functions_keep_pythons_rules():
    def polynomial(x, *coefficients):
        total = 0
        for c in coefficients:
            total = total * x + c
        return total

    def ramp(x):
        if x < 0:
            return 0
        if x > 1:
            x = 1 + (x - 1) / 10
        return x

    twice = lambda f: lambda x: f(f(x))  # noqa: E731
    shifted = functools.partial(polynomial, 0.5)

    @ti.kernel
    def run(x: float) -> ti.types.vector(4, float):
        return [polynomial(x, 1, 2, 3), ramp(x), twice(lambda y: y * x)(3), shifted(x, 1)]

    for x in (-0.5, 0.5, 3):
        assert run(x).to_list() == pytest.approx([polynomial(x, 1, 2, 3), ramp(x), 3 * x * x, shifted(x, 1)])


def test_a_helper_that_touches_a_field_runs_in_the_kernel():
    cell = ti.field(ti.i32, ())

    def current():
        return cell[None]

    @ti.kernel
    def run() -> int:
        cell[None] += 5
        return current()

    assert [run(), run()] == [5, 10]


def test_inheritance_properties_and_private_names():
    @ti.data_oriented
    class Base:
        def __init__(self):
            self.level = ti.field(ti.i32, ())
            self.__secret = 7

        @property
        def doubled(self):
            return 2 * self.level[None]

        @ti.func
        def value(self):
            return self.__secret

        @staticmethod
        @ti.func
        def square(x):
            return x * x

        def __getitem__(self, i):
            return self.level[None] + i

        @ti.kernel
        def run(self, x: int) -> ti.types.vector(4, int):
            self.level[None] = x
            return [self.value(), self.doubled, self.square(x), self[x]]

    class Derived(Base):
        @ti.func
        def value(self):
            return super().value() + 100

    assert Base().run(3).to_list() == [7, 6, 9, 6]
    assert Derived().run(4).to_list() == [107, 8, 16, 8]


def test_pyfunc_runs_in_both_scopes_and_func_in_one():
    @ti.pyfunc
    def length(v):
        return ti.sqrt(v.dot(v))

    @ti.kernel
    def run(v: vec2) -> float:
        return length(v)

    assert run(vec2(3, 4)) == length(vec2(3, 4)) == 5
    with pytest.raises(ti.TaichiSyntaxError, match="Python-scope"):
        ti.func(collect)(1)


def collect(x):
    return x


def test_real_functions_return_from_anywhere():
    @ti.real_func
    def smallest_factor(n: int) -> int:
        for k in range(2, n):
            if n % k == 0:
                return k
        return n

    factors = ti.field(ti.i32, 30)

    @ti.kernel
    def run():
        for i in factors:
            factors[i] = smallest_factor(i)

    run()
    assert factors.to_numpy().tolist() == [next((k for k in range(2, n) if n % k == 0), n) for n in range(30)]


def test_recursion_with_a_reference_and_a_vector(arch):
    @ti.real_func
    def fibonacci(n: int, calls: ti.ref(int)) -> vec2:
        calls += 1
        if n == 0:
            return vec2(0, 1)
        before = fibonacci(n - 1, calls)
        return vec2(before.y, before.sum())

    @ti.kernel
    def run(n: int) -> (float, int):
        calls = 0
        return fibonacci(n, calls).x, calls

    assert run(10) == (55, 11)
    with pytest.raises(RecursionError):
        run(-1)


def test_numpy_values_and_scalars_from_outside():
    matrix, gain = np.array([[1.0, 2.0], [3.0, 4.0]]), np.float32(0.5)

    @ti.kernel
    def run(v: vec2, n: int) -> vec2:
        return ti.Matrix(matrix) @ v * gain + matrix[1, 0] * n + np.cos(math.pi)

    assert run(np.array([1, 1]), np.int16(2)).to_list() == [6.5, 8.5]


def run_file(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    names = {}
    exec(compile(path.read_bytes(), str(path), "exec"), names)
    return names


@pytest.mark.parametrize("newline, encoding, indent", [("\n", "utf-8", "    "), ("\r\n", "utf-8-sig", "\t")])
def test_source_as_people_save_it(tmp_path, newline, encoding, indent):
    text = '''from __future__ import annotations
import fieldnote as ti
def make():
>real = ti.f32
>class Ähnlich:
>>@ti.kernel
>>def größe(
>>>self, x: real,
>>) -> real:
>>>"""Text
at the margin."""
# So is this comment.
>>>return (x +
1)
>return Ähnlich()
'''
    text = text.replace("\n>>>", "\n" + 3 * indent).replace("\n>>", "\n" + 2 * indent).replace("\n>", "\n" + indent)
    names = run_file(tmp_path / "my model.py", text.replace("\n", newline), encoding)
    assert names["make"]().größe(1.5) == 2.5


def test_source_is_captured_when_a_kernel_is_defined(tmp_path):
    text = "import fieldnote as ti\n@ti.kernel\ndef answer() -> int:\n    return {}\n"
    first = run_file(tmp_path / "model.py", text.format(1))["answer"]
    second = run_file(tmp_path / "model.py", text.format(222))["answer"]
    assert (first(), second()) == (1, 222)


def test_inlined_python_changes_what_python_would():
    class Tally:
        def __init__(self, start=0):
            self.total, self.k__level, self.__level = start, 7, 1

        def add(self, amount):
            self.total += amount

        @property
        def level(self):
            return self.k__level * 10 + self.__level

        @level.setter
        def level(self, value):
            self.__level = max(value, 0)

    @dataclasses.dataclass
    class Doubled:
        size: float

        def __init__(self, size):
            self.size = 2 * size

    def push(items, item):
        items.append(item)

    def mix(x):
        items, constant, varying = [], Tally(), Tally(x)
        push(items, 5), push(items, x), constant.add(2), items.append(constant.total), constant.add(3)
        varying.level = -x
        kinds = isinstance(x, float) + isinstance(varying, Tally)
        return sum(items), constant.total, varying.level, Doubled(x).size, kinds

    @ti.kernel
    def run(x: float) -> tuple[float, float, float, float, float]:
        return mix(x)

    assert run(1.0) == mix(1.0) == (8, 5, 70, 2, 2)


def test_numpy_keeps_its_meaning_or_is_refused():
    @ti.kernel
    def run(x: float, call: ti.template()) -> float:
        return call(ti.Vector([x, -4]), ti.Matrix([[x, -4], [1, x]]))

    assert run(2.5, lambda v, m: np.round(v)[0] + np.dot(m, m)[0, 1] + np.max(v)) == 2 - 20 + 2.5
    for call in (lambda v, m: np.linalg.norm(v, 1), lambda v, m: np.max(v, 0), lambda v, m: np.array(v, dtype=int)):
        with pytest.raises(ti.TaichiTypeError, match="no further argument"):
            run(2.5, call)


def test_the_values_of_a_dict_are_variables():
    @ti.kernel
    def run(a: int) -> int:
        state = {"count": a, "place": ti.Vector([0, 0])}
        before = state
        for k in range(3):
            state["count"] += k
        if a > 0:
            state["place"][1] = 100
        return state["count"] + state["place"].y + 1000 * before["count"]

    assert run(2) == 2105


def test_a_change_that_python_would_make_to_a_copy_is_refused():
    def ranked(x):
        items = [1, 5]
        bisect.insort(items, 3)
        return len(items) + x

    @ti.kernel
    def run(x: int) -> int:
        return ranked(x)

    with pytest.raises(ti.TaichiTypeError, match="cannot change a list"):
        run(1)


def test_an_argument_is_read_before_a_later_one_changes_it():
    cell = ti.field(int, ())

    @ti.func
    def bump():
        cell[None] += 1
        return 100

    @ti.func
    def first(a, b):
        return a

    @ti.func
    def referred(a: ti.template(), b):
        return a

    @ti.kernel
    def run() -> ti.math.ivec4:
        by_value = min(cell[None], bump()), ti.min(cell[None], bump()), first(cell[None], bump())
        return ti.Vector([*by_value, referred(cell[None], bump())])

    assert run().to_list() == [0, 1, 2, 4]
