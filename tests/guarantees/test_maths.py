"""The error bounds of `docs/guarantees.md`, against the C library in 80-bit arithmetic."""

import fieldnote as ti
import numpy as np
import pytest

# Each function, its reference, and its bound in units in the last place for f32 and f64. For f16 all have 1.5.
FUNCTIONS = {
    "floor": (lambda x, y: ti.floor(x), lambda x, y: np.floor(x), 0, 0),
    "ceil": (lambda x, y: ti.ceil(x), lambda x, y: np.ceil(x), 0, 0),
    "divide": (lambda x, y: x / y, np.divide, 0.5, 0.5),
    "sqrt": (lambda x, y: ti.sqrt(x), lambda x, y: np.sqrt(x), 0.5, 0.5),
    "rsqrt": (lambda x, y: ti.rsqrt(x), lambda x, y: 1 / np.sqrt(x), 1.5, 1.5),
    "exp": (lambda x, y: ti.exp(x), lambda x, y: np.exp(x), 1.5, 2),
    "log": (lambda x, y: ti.log(x), lambda x, y: np.log(x), 1.5, 2),
    "sin": (lambda x, y: ti.sin(x), lambda x, y: np.sin(x), 2.5, 2.5),
    "cos": (lambda x, y: ti.cos(x), lambda x, y: np.cos(x), 2.5, 2.5),
    "atan2": (lambda x, y: ti.atan2(x, y), np.arctan2, 3, 3),
    "tan": (lambda x, y: ti.tan(x), lambda x, y: np.tan(x), 4, 4),
    "tanh": (lambda x, y: ti.tanh(x), lambda x, y: np.tanh(x), 4, 4),
    "asin": (lambda x, y: ti.asin(x), lambda x, y: np.arcsin(x), 4, 4),
    "acos": (lambda x, y: ti.acos(x), lambda x, y: np.arccos(x), 4, 4),
    "pow": (lambda x, y: x**y, np.power, 4, 20),
}
ROUTINES = [routine for routine, *_ in FUNCTIONS.values()]


@ti.kernel
def evaluate(x: ti.types.ndarray(), y: ti.types.ndarray(), out: ti.types.ndarray()):
    for i in x:
        for row in ti.static(range(len(ROUTINES))):
            out[row, i] = ROUTINES[row](x[i], y[i])


def arguments(kind):
    rng, limits = np.random.default_rng(0), np.finfo(kind)
    special = [0.0, -0.0, 0.5, 1, -1, 2, -3, np.pi, np.pi / 2, limits.max, -limits.max, np.inf, -np.inf, np.nan]
    unit = rng.uniform(-1, 1, (2, 5, 2000))
    anywhere = np.sign(unit[:, 4]) * np.exp2(rng.uniform(limits.minexp, limits.maxexp - 1, (2, 2000)))
    parts = [unit[:, 0], np.round(20 * unit[:, 1]), 10 * unit[:, 2], 1000 * unit[:, 3], anywhere]
    drawn = rng.permuted(np.concatenate(parts, axis=1), axis=1)
    pairs = np.concatenate([np.reshape(np.meshgrid(special, special), (2, -1)), drawn], axis=1).astype(kind)
    return np.where(abs(pairs) < limits.tiny, pairs * 0, pairs) if kind != np.float16 else pairs


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_errors_are_within_their_bounds(arch, kind):
    with np.errstate(all="ignore"):
        (x, y), limits, complaints = arguments(kind), np.finfo(kind), []
        out = np.empty((len(FUNCTIONS), len(x)), kind)
        evaluate(x, y, out)
        for (name, (_, reference, single, double)), found in zip(FUNCTIONS.items(), out, strict=True):
            bound = {np.float16: 1.5, np.float32: single, np.float64: double}[kind]
            if name in ("divide", "sqrt", "rsqrt") and arch.name in ("vulkan", "opengl"):
                bound += 3
            exact = reference(x.astype(np.longdouble), y.astype(np.longdouble))
            errors = abs(found - exact) / np.exp2(np.floor(np.log2(abs(exact)))) / limits.eps
            is_same = (found == exact.astype(kind)) | (np.isnan(found) & np.isnan(exact))
            errors[is_same | ((abs(exact) <= limits.tiny) & (abs(found) <= limits.tiny))] = 0
            worst = np.argmax(errors)
            if not errors[worst] <= bound + 0.001:
                complaints.append(f"{name}({x[worst]!r}, {y[worst]!r}) = {found[worst]!r}: {errors[worst]:.2f} units")
    assert not complaints
