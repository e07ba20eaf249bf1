"""A launch sees Python's present state, and compiles only what changed."""

import enum
import functools
import math
import random
import types
from concurrent.futures import ThreadPoolExecutor

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")

GAIN = 2


def builds(kernel):
    return kernel._history[1]


def compiled(kernel):
    """The lines of the tasks that the last build had to compile."""
    return [line for line, _, source in kernel._history[3]["tasks"] if source == "compiled"]


def test_globals_and_builtins(monkeypatch):
    @ti.kernel
    def run(x: int) -> float:
        return abs(x) * GAIN

    assert run(-3) == 6
    monkeypatch.setitem(globals(), "GAIN", 0.5)
    assert run(-3) == 1.5
    assert run._history[3]["changed"] == "GAIN"
    monkeypatch.setitem(globals(), "abs", lambda x: x)
    assert run(-3) == -1.5


def test_the_users_code_is_never_taken_for_a_librarys():
    names, scale = {}, [1]
    exec("class Settings:\n    gain = 1", names)
    Settings = names["Settings"]

    @functools.wraps(math.sqrt)
    def sqrt(x):
        return x * scale[0]

    @ti.kernel
    def run(x: int) -> int:
        return sqrt(x) + sqrt(100) * Settings.gain

    assert run(9) == 109
    scale[0], Settings.gain = 2, 3
    assert run(9) == 618


class Mode(enum.Enum):
    ADD, SUBTRACT = 1, 2


def test_any_sequence_of_edits_gives_pythons_answer():
    class Settings:
        shared = 1

        @property
        def derived(self):
            return self.own * 2

    box, settings = types.SimpleNamespace(), Settings()
    settings.own = 1
    vars(box).update(items=[1, 2], table={"k": 3}, array=np.ones(2), vector=ti.Vector([1, 2]), mode=Mode.ADD)
    vars(box).update(struct=ti.Struct(a=1), rule=lambda x: x, helper=lambda: settings.own + 1, settings=settings)

    def model(x):
        total = box.rule(x) + sum([item * x for item in box.items]) + box.table["k"] + box.array[1] + box.helper()
        total += box.vector.dot(ti.Vector([x, 1])) + box.struct.a + box.settings.shared + box.settings.derived
        return total if box.mode == Mode.ADD else -total

    @ti.kernel
    def run(x: int) -> float:
        return model(x)

    edits = [
        lambda n: box.items.append(n),
        lambda n: box.items.__setitem__(0, n / 2),
        lambda n: setattr(box, "items", [n]),
        lambda n: box.table.update(k=n),
        lambda n: box.array.fill(n),
        lambda n: setattr(box.vector, "x", n),
        lambda n: setattr(box.struct, "a", n),
        lambda n: setattr(box, "mode", Mode(n % 2 + 1)),
        lambda n: setattr(box, "rule", lambda x: x * n),
        lambda n: setattr(box, "rule", ti.pyfunc(lambda x, by=n: x - by)),
        lambda n: setattr(Settings, "shared", n),
        lambda n: setattr(settings, "shared", n),
        lambda n: setattr(settings, "own", n),
    ]
    choose = random.Random(1)
    for _ in range(80):
        choose.choice(edits)(choose.randrange(9))
        assert run(3) == model(3)


def test_nothing_is_rebuilt_while_nothing_changes():
    a, b = ti.field(ti.i32, 4), ti.field(ti.i32, 4)

    @ti.kernel
    def add(target: ti.template(), amount: ti.template()):
        for i in target:
            target[i] += amount

    for _ in range(3):
        for target, amount in [(a, 1), (b, 1), (a, 10), (ti.field(ti.i32, 4), 10)]:
            add(target, amount)
    assert (builds(add), a[0], b[0]) == (2, 33, 3)


def test_a_new_field_under_the_old_name():
    board = ti.field(ti.i32, 3)

    @ti.kernel
    def number():
        for i in board:
            board[i] = i + 1

    number()
    board = ti.field(ti.i32, 3)
    number()
    assert (board.to_numpy().tolist(), builds(number)) == ([1, 2, 3], 1)
    board = ti.field(ti.f32, 2, offset=5)
    number()
    assert (board.to_numpy().tolist(), builds(number)) == ([6, 7], 2)


def test_instances_that_look_alike_share_one_build():
    class Tile:
        def __init__(self):
            self.height = ti.field(ti.i32, 4)

        @ti.func
        def lift(self, i):
            self.height[i] += i

        @ti.kernel
        def run(self):
            for i in self.height:
                self.lift(i)

    tiles = [Tile() for _ in range(5)]
    for count, tile in enumerate(tiles):
        for _ in range(count):
            tile.run()
    assert [tile.height[3] for tile in tiles] == [0, 3, 6, 9, 12]
    assert builds(Tile.run) == 1


def test_editing_one_function_compiles_one_loop():
    a, b = ti.field(ti.f32, 53), ti.field(ti.f32, 53)
    rule = ti.func(lambda x: x + 17.25)

    @ti.kernel
    def step():
        for i in a:
            a[i] = i * 0.375
        for i in b:
            b[i] = rule(a[52 - i])

    step()
    rule = ti.func(lambda x: x * x - 17.25)
    step()
    assert b[0] == 19.5**2 - 17.25
    assert compiled(step) == [step.__wrapped__.__code__.co_firstlineno + 4]


def test_a_number_that_keeps_changing_stops_compiling():
    wave, time = ti.field(ti.f32, 59), 0.0

    @ti.kernel
    def draw():
        for i in wave:
            wave[i] = i * time + 0.5 * time

    for frame in range(30):
        time = frame * 0.25
        draw()
        assert wave[3] == 3.5 * time
        assert builds(draw) <= 2


def test_a_changing_number_keeps_pythons_precision_and_can_still_decide_things():
    sides = [ti.field(ti.f64, ()), ti.field(ti.f64, ())]
    clock = types.SimpleNamespace(step=0, time=1e9, aim=ti.Vector([0.0, 1.0]))

    def value():
        phase = math.sin(clock.time * 0.1) + (clock.aim * 2).norm() + {0: 5, 1: 7}.get(clock.step % 2)
        return phase if clock.step % 4 < 2 else -phase

    @ti.kernel
    def run(one: ti.f64):
        phase = ti.f64(math.sin(clock.time * 0.1) + (clock.aim * 2).norm() + {0: 5, 1: 7}.get(clock.step % 2))
        sides[clock.step % 2][None] = one * phase if clock.step % 4 < 2 else -phase

    for step in [*range(40), 2**40 + 1, 3]:
        clock.step, clock.time, clock.aim.x = step, clock.time + 0.37, step % 100 + 0.5
        run(1)
        assert sides[step % 2][None] == pytest.approx(value(), rel=1e-12)
    assert builds(run) <= 7


def test_threads_share_a_kernel():
    @ti.kernel
    def deposit(account: ti.template(), amount: ti.template()):
        for i in account:
            account[i] += amount

    def work(amount):
        account = ti.field(ti.i32, 10 + amount % 2)
        for _ in range(30):
            deposit(account, amount)
        return account[9]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(6))) == [30 * amount for amount in range(6)]


def test_objects_that_differed_may_come_to_be_the_same():
    Mode = enum.Enum("Mode", "A B C")

    def weight(mode, x):
        return {Mode.A: 10, Mode.B: 20}.get(mode, 30) + x

    @ti.kernel
    def choose(mode: ti.template(), x: int) -> int:
        return weight(mode, x) + ti.static(1 if mode is Mode.A else 2 if mode is Mode.B else 3)

    assert [choose(mode, 0) for mode in (Mode.C, Mode.A, Mode.B, Mode.C)] == [33, 11, 22, 33]


def test_the_sign_of_a_numpy_zero_and_an_added_builtin_are_seen(monkeypatch):
    @ti.kernel
    def angle() -> float:
        return ti.atan2(added_zero, -1.0)  # noqa: F821

    for zero, expected in [(0.0, math.pi), (-0.0, -math.pi)]:
        monkeypatch.setattr("builtins.added_zero", np.float32(zero), raising=False)
        assert angle() == pytest.approx(expected)
