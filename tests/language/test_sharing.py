"""Elements that all iterations of a parallel loop share."""

import warnings

import fieldnote as ti
import numpy as np
import pytest

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.filterwarnings("error")]


def test_an_accumulator_that_each_iteration_resets_is_its_own():
    out, scratch = ti.Vector.field(4, float, 1000), ti.field(float, ())

    @ti.kernel
    def run(count: int):
        total, rounds, force = 0.0, 0, ti.Vector([0.0, 0.0])
        for i in out:
            total, rounds, force, scratch[None] = 0.0, 0, ti.Vector([i, 1.0]), 0.0
            for j in range(count):
                total += j
                force *= 2
                scratch[None] = scratch[None] + i
            while rounds < i % 5:
                rounds += 1
            out[i] = [total, rounds, force.x, scratch[None]]

    run(3)
    assert out.to_numpy().tolist() == [[3, i % 5, 8 * i, 3 * i] for i in range(1000)]


@pytest.mark.parametrize("length", [20, 300])
def test_a_loop_that_races_runs_in_order(length):
    values = np.random.default_rng(0).permutation(length).astype(np.int32)
    kept, peak, place = ti.field(int, length), ti.field(int, ()), ti.field(int, ())

    @ti.kernel
    def run(values: ti.types.ndarray()):
        count = 0
        for i in range(length):
            if values[i] % 2:
                kept[count] = values[i]
                count += 1
        for i in range(length):
            if values[i] > peak[None]:
                peak[None], place[None] = values[i], i

    with warnings.catch_warnings(record=True, action="always") as caught:
        run(values)
    assert kept.to_numpy()[: length // 2].tolist() == values[values % 2 == 1].tolist()
    assert (peak[None], place[None]) == (length - 1, values.argmax())
    lines = [str(warning.message).splitlines()[2].strip() for warning in caught]
    assert lines == ["count += 1", "peak[None], place[None] = values[i], i"] * (length > 64)


def test_a_short_loop_in_a_function_may_keep_a_maximum():
    @ti.func
    def largest(items):
        most = items[0]
        for i in range(1, 3):
            if items[i] > most:
                most = items[i]
        return most

    @ti.kernel
    def run() -> int:
        return largest(ti.Vector([3, 9, 5]))

    assert run() == 9


def test_sharing_that_is_meant_stays_parallel():
    grid, found, length = ti.field(int, 1000), ti.field(int, ()), ti.field(int, ())

    @ti.kernel
    def run() -> int:
        most, tickets = 0, 0
        for i in grid:
            if i > most:
                ti.atomic_max(most, i)
            if tickets < 2000:
                grid[ti.atomic_add(tickets, 1)] = 1
            if length[None] < 2000:
                length[None] += 1
            if found[None] == 0:
                found[None] = 1
        for i in grid:
            if i == 0:
                grid[0] = 2 * grid[0]
            else:
                grid[i] += 1
        return most

    assert (run(), grid.to_numpy().sum(), found[None], length[None]) == (999, 2000, 1, 1000)


@pytest.mark.parametrize(
    "body",
    [
        "if x[i] > 0: out[z[0]] = i; z[0] = z[0] + 1",
        "if x[i] > 0: out[z[FIRST]] = i; z[FIRST] += 1",
        "s = s + x[i]; s = max(s, 0)",
        "s = s ^ x[i]; s = s * 31 % 1000",
        "s ^= x[i]; s += 3",
        "s = s or x[i] > 6",
        "for d in range(2): z[d] = x[i] * (d + 1)\n        out[i] = z[0] + z[1]",
        "z[1] = z[1] - z[0]; z[0] = (z[0] + z[1] + x[i]) % 99",
        "s = max(s, x[i]); out[i] = s",
        "if x[i] > 6: s = 1\n        if x[i] < -6: s = 0\n        out[i] = s",
        "if s == 0 and x[i] > 6: s = 1; z[0] = i",
        "old = z[0]\n        if x[i] > 0: z[0] = 100\n        z[0] = old + 1",
    ],
)
def test_what_only_looks_like_a_reduction_or_a_flag_gives_pythons_answer(tmp_path, body):
    path, names = tmp_path / "loop.py", {"Array": ti.types.ndarray(), "Pair": ti.template(), "FIRST": 0}
    path.write_text(f"""
def run(x: Array, out: Array, z: Pair) -> int:
    s = 0
    for i in range(40):
        {body}
    return s
""")
    exec(compile(path.read_text(), str(path), "exec"), names)

    def outcome(run, z):
        x, out = np.random.default_rng(1).integers(-9, 10, 40, np.int32), np.zeros(40, np.int32)
        return run(x, out, z), out.tolist(), z[0], z[1]

    assert outcome(ti.kernel(names["run"]), ti.field(int, 2)) == outcome(names["run"], [0, 0])


def test_extremes_by_comparison_and_capped_counts_stay_parallel():
    values = np.random.default_rng(0).normal(size=(1000, 2)).astype(np.float32)
    x, least, count, flags = ti.Vector.field(2, float, 1000), ti.field(float, ()), ti.field(int, ()), ti.field(int, 2)
    x.from_numpy(values)
    on = 1

    @ti.kernel
    def run() -> float:
        most = 0.0
        for i in x:
            if x[i].norm_sqr() > most:
                most = x[i].norm_sqr()
            if 2 * x[i].y <= least[None]:
                least[None] = 2 * x[i].y
            if ti.atomic_add(count[None], 1) >= 100:
                ti.atomic_min(count[None], 100)
            if x[i].x > 1 and flags[0] == 0:
                flags[0] = on
            if x[i].y > 1:
                flags[0] = on
        return most

    assert run() == pytest.approx((values**2).sum(1).max())
    assert (least[None], count[None], flags[0]) == (2 * values[:, 1].min(), 100, 1)
