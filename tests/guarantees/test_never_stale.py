"""After any sequence of edits, a launch gives what Python gives for the present state."""

import random

import fieldnote as ti
import numpy as np

SETUP = """
gain, table, options = 2, [1, 2, 3], {"bias": 1}
first, second = ti.field(ti.i32, 20), ti.field(ti.i32, 20)
pair = [first, second]

class Model:
    scale = 1
    def __init__(self, shift):
        self.shift = shift
    @property
    def twice(self):
        return 2 * self.shift

model = Model(1)

def helper():
    return gain + 1

def plain_rule(x):
    return x + 1
rule = ti.func(plain_rule)

def body(i, source, rule):
    value = rule(source[i]) * gain + table[gain % len(table)] + options["bias"] + model.twice * model.scale
    return (value + helper() + (i if ti.static(gain > 2) else len(table))) % 1000

@ti.kernel
def step():
    for i in pair[0]:
        if i < first.shape[0] and i < pair[1].shape[0]:
            pair[1][i] = body(i, first, rule)
"""

EDITS = [
    "gain = {n}",
    "gain += 1",
    "table[{n} % len(table)] = {n}",
    "table.append({n})",
    "table = [{n}, 7]",
    "options['bias'] = {n}",
    "options = dict(bias={n})",
    "model.shift = {n}",
    "model = Model({n})",
    "Model.scale = {n}",
    "model.scale = {n}",
    "Model.twice = property(lambda self: self.shift + {n})",
    "def helper():\n    return {n} - gain",
    "def plain_rule(x):\n    return x * {n} - gain\nrule = ti.func(plain_rule)",
    "def plain_rule(x, by={n}):\n    return x + by\nrule = ti.func(plain_rule)",
    "def make(by):\n    def plain_rule(x):\n        return x - by\n    return plain_rule\n"
    "plain_rule = make({n})\nrule = ti.func(plain_rule)",
    "first, second = second, first",
    "pair.reverse()",
    "pair[{n} % 2] = first",
    "first = ti.field(ti.i32, 17 + {n})\nfirst.fill({n})",
    "pair = [ti.field(ti.i32, 15 + {n}), second]",
    "del second\nsecond = ti.field(ti.i32, 20)",
    "start()",
]


def expected(state):
    (over, target), source = state["pair"], state["first"].to_numpy()
    cells = target.to_numpy()
    for i in range(min(over.shape[0], len(source), len(cells))):
        cells[i] = state["body"](i, source, state["plain_rule"])
    return cells


def test_random_edits_are_seen(arch, seeds, run_cell):
    for seed in seeds(6 if arch.name == "cpu" else 1):
        rng, history = random.Random(seed), []
        state = run_cell(SETUP, {"ti": ti, "start": arch})
        # A few kinds of edit at a time, so that states come back and the same number keeps changing.
        edits = rng.sample(EDITS, rng.choice([2, 5, len(EDITS)]))
        for _ in range(30):
            cells = expected(state)
            state["step"]()
            assert np.array_equal(state["pair"][1].to_numpy(), cells), f"seed {seed}:\n" + "\n".join(history)
            history.append(rng.choice(edits).format(n=rng.randint(0, 5)))
            run_cell(history[-1], state)
