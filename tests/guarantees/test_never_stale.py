"""After any sequence of edits, a launch gives what Python gives for the present state, or fails where Python does."""

import random
from pathlib import Path

import fieldnote as ti
import numpy as np
import pytest

from .cells import run_cell

SETUP = """
import enum, types
import numpy as np

gain, rate, table, options = 2, 0.5, [1, 2, 3], {"bias": 1}
weights, direction = np.array([1, 2, 3]), ti.Vector([1, 2])
first, second = ti.field(ti.i32, 20), ti.field(ti.i32, 20)
pair, extra = [first, second], np.arange(4, dtype=np.int32)
settings = types.ModuleType("settings")
settings.level = 1
Mode = enum.Enum("Mode", "UP DOWN")
mode = Mode.UP

class Model:
    scale = 1
    def __init__(self, shift):
        self.shift = shift
    @property
    def twice(self):
        return 2 * self.shift
    def apply(self, x):
        return x + self.shift

model, other = Model(1), Model(2)

def helper():
    return gain + 1

def make(by):
    def plain_rule(x):
        return x - by
    return plain_rule

def plain_rule(x):
    return x + 1
rule = ti.func(plain_rule)

def plain_last(x: int) -> int:
    return x + gain
last = ti.real_func(plain_last)

def body(i, source, rule, last, other, extra):
    value = rule(int(source[i])) * gain + table[gain % len(table)] + options["bias"] + model.twice * model.scale
    value += int(i * rate) + int(weights[1]) * direction[0] + settings.level + other.apply(i) + int(extra[i % 2])
    value = last(value if ti.static(mode is Mode.UP) else -value)
    return (value + helper() + abs(i - 7) + (i if ti.static(gain > 2) else len(table))) % 1000
"""

KERNEL = """
@ti.kernel
def step(other: ti.template(), extra: ti.types.ndarray()):
    for i in pair[0]:
        if i < first.shape[0] and i < pair[1].shape[0]:
            pair[1][i] = body(i, first, rule, last, other, extra) + {n}
added = {n}
"""

EDITS = {
    "rebind": [
        "gain = {n}",
        "gain += 1",
        "gain = np.int32({n})",
        "gain = bool({n} % 2)",
        "rate = {n} / 4",
        "rate = {n}",
        "table = [{n}, 7]",
        "options = dict(bias={n})",
        "model = Model({n})",
        "other = Model({n})",
        "mode = list(Mode)[{n} % 2]",
        "weights = np.arange(3) * {n}",
        "direction = ti.Vector([{n}, 1, 2])",
        "abs = lambda x: x * {n}",
    ],
    "mutate": [
        "table[{n} % len(table)] = {n}",
        "table.append({n})",
        "options['bias'] = {n}",
        "model.shift = {n}",
        "other.shift = {n}",
        "Model.scale = {n}",
        "model.scale = {n}",
        "weights[1] = {n}",
        "direction[0] = {n}",
        "settings.level = {n}",
        "other.__class__ = type('Child', (Model,), dict(apply=lambda self, x: x * {n}))",
        "helper.__code__ = (lambda: {n}).__code__",
        "if plain_rule.__closure__:\n    plain_rule.__closure__[0].cell_contents = {n}",
    ],
    "redefine": [
        "Model.twice = property(lambda self: self.shift + {n})",
        "Model.apply = lambda self, x: x - {n} * self.scale",
        "def helper():\n    return {n} - gain",
        "def plain_rule(x):\n    return x * {n} - gain\nrule = ti.func(plain_rule)",
        "def plain_rule(x, by={n}):\n    return x + by\nrule = ti.func(plain_rule)",
        "plain_rule = make({n})\nrule = ti.func(plain_rule)",
        "rule = plain_rule",
        "def plain_last(x: int) -> int:\n    return x * {n}\nlast = ti.real_func(plain_last)",
        KERNEL,
    ],
    "swap": ["first, second = second, first", "pair.reverse()", "pair[{n} % 2] = first", "model, other = other, model"],
    "delete": [
        "del second\nsecond = ti.field(ti.i32, 20)",
        "vars(model).pop('scale', None)",
        "globals().pop('abs', None)",
        "del table[1:]",
        # The launch after each of these must fail, and the name then comes back.
        "repair = f'rate = {{rate}}'\ndel rate",
        "repair = 'options.update(bias={n})'\noptions.clear()",
        "repair = 'settings.level = {n}'\ndel settings.level",
    ],
    "reallocate": [
        "first = ti.field(ti.i32, 17 + {n})\nfirst.fill({n})",
        "first = ti.field([ti.i16, ti.i64, ti.f32][{n} % 3], 20)\nfirst.fill({n})",
        "first = ti.field(ti.i32)\nti.root.pointer(ti.i, 1).dense(ti.i, 24).place(first)\nfirst[{n}] = 9",
        "pair = [ti.field(ti.i32, 15 + {n}), second]",
        "extra = np.arange(20, dtype=[np.int8, np.int32][{n} % 2])[:: {n} + 1]",
    ],
    "init": ["start()", "start(debug={n} > 2, fast_math={n} % 2 == 0, check_out_of_bound={n} != 3)"],
}
ALL_EDITS = [edit for edits in EDITS.values() for edit in edits]


def expected(state):
    (over, target), source = state["pair"], state["first"].to_numpy()
    cells, given = target.to_numpy(), [state[name] for name in ("plain_rule", "plain_last", "other", "extra")]
    for i in range(min(over.shape[0], len(source), len(cells))):
        cells[i] = state["body"](i, source, *given) + state["added"]
    return cells


def run_edits(seed, start):
    """Returns where the code of each build came from."""
    rng, history, sources = random.Random(seed), [], set()
    state = run_cell(SETUP + KERNEL.format(n=0), {"ti": ti, "start": start, "__name__": "cells"})
    # A few kinds of edit at a time, so that states come back and the same number keeps changing.
    edits = rng.sample(ALL_EDITS, rng.choice([2, 5, len(ALL_EDITS)]))
    for _ in range(30):
        if "repair" in state:
            with pytest.raises(ti.TaichiCompilationError):
                state["step"](state["other"], state["extra"])
            run_cell(state.pop("repair"), state)
        cells = expected(state)
        state["step"](state["other"], state["extra"])
        assert np.array_equal(state["pair"][1].to_numpy(), cells), f"seed {seed}:\n" + "\n".join(history)
        sources.update(source for *_, source in state["step"]._history[-1]["tasks"])
        history.append(rng.choice(edits).format(n=rng.randint(0, 5)))
        run_cell(history[-1], state)
    return sources


def test_random_edits_are_seen(arch, seeds):
    for seed in seeds(20 if arch.name == "cpu" else 1):
        run_edits(seed, arch)


def test_and_after_a_restart_on_a_warm_disk_cache(seeds, script):
    """Each process finds on disk the code of all the states that earlier ones passed through."""
    everything = seeds(9)
    for part in range(3):
        text = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import fieldnote as ti
from guarantees.test_never_stale import run_edits

sources = [run_edits(seed, ti.init) for seed in {everything[part::3]}]
assert {part} == 0 or "disk" in sources[0]
"""
        assert script(text).wait() == 0
