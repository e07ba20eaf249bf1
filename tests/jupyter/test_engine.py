"""The engine inside the kernel: errors, interrupts and magics."""

import re

import pytest


@pytest.fixture(scope="module", autouse=True)
def prelude(kernel):
    kernel.run("import taichi as ti\nti.init(arch=ti.cpu)\nx = ti.field(ti.i32, 4)\nx[0] = 7")


@pytest.mark.parametrize(
    ("line", "words"),
    [("x[1] = typo", ["typo"]), ("x[n + 9] = 1", ["9", "(4,)"]), ("x[1] = 1 // n", ["zero"]), ("x[1, 2] = 1", [])],
)
def test_an_error_in_a_kernel_shows_its_cell_and_line(kernel, line, words):
    count = kernel.run(f"@ti.kernel\ndef bad(n: int):\n    {line}").reply["execution_count"]
    outcome = kernel.attempt("bad(0)")
    assert re.search(rf'cell {count}"?, line 3', outcome.traceback)
    assert all(word in outcome.traceback for word in [line, *words])
    assert ".py" not in outcome.traceback and not outcome.of("stream")
    assert kernel.run("x[0]").value == "7"


def test_an_impossible_field_is_an_error(kernel):
    outcome = kernel.attempt("ti.field(ti.f64, (2**20, 2**20, 2**10))")
    assert "line 1" in outcome.traceback and ".py" not in outcome.traceback
    assert kernel.run("x[0]").value == "7"


def test_an_interrupt_stops_a_running_kernel(kernel):
    kernel.run("""
import threading
@ti.kernel
def spin(goal: int):
    while x[0] != goal:
        x[1] = x[1] * 3 + 1
spin(7)
""")
    request = kernel.client.execute("threading.Timer(0.2, print, ['spinning']).start(); spin(8)")
    kernel.until_printed("spinning")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "KeyboardInterrupt"
    assert kernel.run("spin(7); x[0]").value == "7"


@pytest.mark.parametrize("magic", ["%%time", "%%timeit -n1 -r1", "%%capture"])
def test_a_kernel_can_be_defined_under_a_magic(kernel, magic):
    kernel.run(f"x[2] = 0\nstep = {len(magic)}")
    kernel.run(f"{magic}\n@ti.kernel\ndef add():\n    x[2] += step\nadd()")
    assert kernel.run("x[2]").value == str(len(magic))


def test_a_flood_printed_by_a_kernel_arrives_whole(kernel):
    code = (
        "@ti.kernel\ndef count():\n    ti.loop_config(serialize=True)\n    for i in range(100_000):\n        print(i)"
    )
    assert kernel.run(code + "\ncount()").stream().split() == [str(i) for i in range(100_000)]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("@ti.kernel\ndef untyped(dt): pass", "must be type annotated"),
        ("ti.feild", "no attribute 'feild'"),
        ("ti.animate(None, x)", "a function to call"),
    ],
)
def test_a_slip_shows_the_cell_and_no_file(kernel, code, words):
    shown = kernel.attempt(code).traceback
    assert words in shown and "----> 1" in shown and "File " not in shown
