"""Random kernels give the answer that Python gives for the same text. One that does not is shrunk."""

import math
import re
from types import SimpleNamespace

import fieldnote as ti
import numpy as np

from .cells import run_cell
from .writer import FLOATS, INTEGERS, Writer


def cast(value, kind):
    if kind in FLOATS:
        return float(value)
    size = 1 << int(kind[1:])
    least = -size // 2 if kind[0] == "i" else 0
    return (int(value) - least) % size + least


PLAIN = SimpleNamespace(
    **{kind: kind for kind in INTEGERS + FLOATS},
    **dict.fromkeys(["kernel", "func", "static"], lambda value: value),
    Vector=np.array,
    types=SimpleNamespace(ndarray=object),
    cast=cast,
    floor=math.floor,
)
FOLDS = {"add": "{} + {}", "min": "min({}, {})", "max": "max({}, {})", "or": "{} | {}", "xor": "{} ^ {}"}


class Strict:
    """An array whose indices do not count from its end. If it is not checked, all outside it is zero."""

    def __init__(self, array, is_checked):
        self.array, self.shape, self.is_checked = array, array.shape, is_checked

    def holds(self, index):
        inside = all(0 <= at < size for at, size in zip(np.atleast_1d(index), self.shape, strict=True))
        if self.is_checked and not inside:
            raise IndexError(index)
        return inside

    def __getitem__(self, index):
        return self.array[index].item() if self.holds(index) else 0

    def __setitem__(self, index, value):
        if self.holds(index):
            self.array[index] = value


def outcome(source, engine, seed):
    rng, kind = np.random.default_rng(seed), Writer(seed).types[0]
    rows = rng.choice([0, 1, 7, 8, 16, 37, 67])
    a, b, c, r = rng.integers(-9, 30, (4, rows, 4), dtype=np.int32)
    c, shared = (c % 16).astype(getattr(ti, kind).numpy_name), np.zeros((5, 4), np.int32)
    arrays = [a, [b, a, a[:, ::-1]][seed % 3], c, r[:, 0].copy(), shared]
    if engine is not ti:
        arrays = [Strict(array, seed % 2 == 0) for array in arrays]
        # An index may have effects, and is evaluated once.
        atomic = r"ti\.atomic_(\w+)\(shared\[(.*)\], change\)"
        source = re.sub(
            atomic, lambda it: f"at = {it[2]}; shared[at] = {FOLDS[it[1]].format('shared[at]', 'change')}", source
        )
    try:
        total = run_cell(source, {"ti": engine})["main"](*arrays, int(rng.integers(-5, 9)))
    except IndexError:
        return "out of range"
    return total, *(array.tolist() for array in (a, b, c, shared))


def simpler(source):
    """Each text with one statement fewer, or with a constant for one bracket."""
    lines = source.split("\n")
    margins = [len(line) - len(line.lstrip()) for line in lines]
    for first, line in enumerate(lines):
        if margins[first] >= 8 and not line.endswith("# kept"):
            end = next(at for at in range(first + 1, len(lines)) if margins[at] <= margins[first])
            yield "\n".join(lines[:first] + lines[end:])
    opened = []
    for at, letter in enumerate(source):
        if letter == "(":
            opened.append(at)
        elif letter == ")" and source[(start := opened.pop()) - 1] in " ([" and at - start > 4:
            yield source[:start] + "(1)" + source[at + 1 :]


def shrink(source, engine, seed):
    def still_differs(text):
        try:
            return outcome(text, PLAIN, seed) != outcome(text, engine, seed)
        except ti.exceptions.InternalError:
            return True
        except (
            NameError,
            SyntaxError,
            TypeError,
            ValueError,
            ArithmeticError,
            AttributeError,
            ti.TaichiCompilationError,
        ):
            return False

    while smaller := next(filter(still_differs, simpler(source)), None):
        source = smaller
    return source


def test_random_kernels_agree_with_python(arch, seeds):
    everything = seeds(80 if arch.name == "cpu" else 6)
    for parity in (0, 1):
        arch(check_out_of_bound=parity == 0)
        for seed in (seed for seed in everything if seed % 2 == parity):
            source = Writer(seed).program()
            assert outcome(source, ti, seed) == outcome(source, PLAIN, seed), (
                f"seed {seed}:\n{shrink(source, ti, seed)}"
            )


def test_a_planted_fault_is_found_and_shrunk():
    faulty = SimpleNamespace(**vars(PLAIN) | {"floor": math.ceil})
    programs = ((seed, Writer(seed).program()) for seed in range(1000))
    seed, source = next((seed, it) for seed, it in programs if outcome(it, faulty, seed) != outcome(it, PLAIN, seed))
    shrunk = shrink(source, faulty, seed)
    assert "ti.floor" in shrunk
    assert len(shrunk) < 0.7 * len(source)
