"""A kernel past a limit is refused by name, in bounded time and memory. One within them needs little native stack."""

import textwrap

import fieldnote as ti
import pytest

HARNESS = """
import resource, sys, threading
import fieldnote as ti

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
x = ti.field(ti.f32, 64)
outcome = []
{definitions}

@ti.kernel
def main(n: int):
    for i in x:
{body}

def run():
    try:
        main(3)
        outcome.append(f"gives {{x[5]}}")
    except ti.TaichiCompilationError as error:
        outcome.append(str(error))

threading.stack_size(1 << 20)
thread = threading.Thread(target=run)
thread.start()
thread.join()
assert {expected!r} in outcome[0], outcome[0][-500:]
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
assert peak < 1 << 20, f"{{peak}} KiB"
"""

FUNCTIONS = """
def forever(a):
    return forever(a) + 1

def doubling(a, depth):
    return a * a if depth == 0 else doubling(a, depth - 1) + doubling(a + 1, depth - 1)

def wrap(a, width):
    for _ in range(1000):
        a = (a,) * width
    return 0

@ti.func
def nest(n, depth: ti.template()):
    if ti.static(depth > 0):
        for _ in range(n):
            nest(n, depth - 1)

@ti.real_func
def hoard(n: int) -> int:
    v = ti.Vector.zero(int, 100_000)
    v[n] = 1
    if n == 0:
        return 0
    return hoard(n - 1) + v[n // 2]

deep = ()
for _ in range(50_000):
    deep = (deep,)
"""


def terms(joint, count):
    return joint.join(f"x[{k % 64}] < {k + 1}" for k in range(count))


def chain(count):
    return "if i < 0:\n    pass\n" + "".join(f"elif i == {k}:\n    x[i] = {k}\n" for k in range(count))


CASES = {
    "static loop": ("for k in ti.static(range(10**9)):\n    x[i] += k", "250000 rounds"),
    "endless inlining": ("x[i] = forever(x[i])", "nested more than 200 deep"),
    "exponential inlining": ("x[i] = doubling(x[i], 50)", "too large once it is unrolled"),
    "large product": ("m = ti.Matrix.one(float, 300, 300)\nx[i] = (m @ m)[n, n]", "2000000 operations"),
    "large values": ("v = ti.Vector.one(float, 100_000)\n" + "v = v * v\n" * 500, "2000000 operations"),
    "large matrix": ("m = ti.Matrix.zero(float, 10**5, 10**5)", "1048576 components"),
    "large variable": ("m = ti.Matrix.zero(float, 600, 600)\nm[n, i] = 1\nx[i] = m[i, n]", "1048576 bytes"),
    "large frame": ("x[i] = hoard(n)", "recursive function may take 32768 bytes"),
    "long condition": (f"x[i] = {terms(' and ', 5000)}", "nested more than 1000 deep"),
    "many jumps": ("if x[i] > n:\n    continue\n" * 3000, "nested more than 1000 deep"),
    "deep loops": ("nest(n, 100)", "nested more than 64 deep"),
    "deep tuple": ("x[i] = wrap(x[i], 1)", "64 levels"),
    "shared tuple": ("x[i] = wrap(x[i], 10)", "2000000 parts"),
    "deep tuple from Python": ("x[i] = len(deep)", "gives 1.0"),
    "long sum": ("x[i] = " + " + ".join(["n"] * 1500), "gives 4500.0"),
    "long chain": (chain(400), "gives 5.0"),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels(case, script):
    body, expected = CASES[case]
    text = HARNESS.format(definitions=FUNCTIONS, body=textwrap.indent(body, " " * 8), expected=expected)
    assert script(text).wait() == 0


@pytest.mark.parametrize("width", [1, 2])
def test_a_struct_type_cannot_grow_without_end(width):
    kind = ti.f32
    with pytest.raises(ValueError, match="fewer than 64 levels, and 1048576 scalars"):
        for _ in range(100):
            kind = ti.types.struct(**dict.fromkeys("ab"[:width], kind))
