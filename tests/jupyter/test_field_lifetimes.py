"""Nothing in IPython keeps a field that the user has dropped."""

import pytest

PRELUDE = """
import gc, weakref
import taichi as ti
ti.init(arch=ti.cpu)
# Only the kernel's own collections may free a cycle.
gc.disable()

class Holder:
    def __init__(self, field):
        self.field = field

def fail(value):
    1 / 0
"""
MAKE = "x = ti.field(ti.f32, (4, 4)); watch = weakref.ref(x)"


@pytest.fixture(scope="module", autouse=True)
def prelude(kernel):
    kernel.run(PRELUDE)


def freed(kernel):
    return kernel.run("print(watch() is None)").stream() == "True\n"


@pytest.mark.parametrize(
    "use",
    [
        "x",
        "x, 1",
        "{'deep': [Holder(x)]}",
        "Holder(x)",
        "display(x)",
        "%time x",
        "fail(x)",
        "fail(Holder(x))",
        "raise ValueError(x)",
        "x.no_such_attribute",
        "(lambda field: lambda: fail(field))(x)()",
        "try:\n    fail(x)\nexcept ZeroDivisionError:\n    raise KeyError",
        "%time fail(x)",
        "import asyncio; await asyncio.sleep(0); fail(x)",
    ],
)
def test_dropping_the_name_frees_the_field_at_once(kernel, use):
    kernel.run(MAKE)
    kernel.attempt(use)
    assert kernel.run("del x; print(watch() is None)").stream() == "True\n"


@pytest.mark.parametrize("view", ["np.asarray(x)[0, :3]", "{'rows': (np.asarray(x).T, 1)}"])
def test_a_displayed_view_lasts_as_long_as_its_field(kernel, view):
    kernel.run("import numpy as np; x = None")
    count = kernel.run(f"{MAKE}; used = ti._core.bytes_in_use()\n{view}")
    result = f"print(Out[{count.reply['execution_count']}])"
    assert "0." in kernel.run(result).stream()
    kernel.run("del x")
    assert kernel.run("ti._core.bytes_in_use() < used").value == "True"
    assert "held a field" in kernel.run(result).stream()


def test_running_an_allocation_again_frees_the_old_field(kernel):
    kernel.run(MAKE + "\nx")
    kernel.run("x = ti.field(ti.f32, (4, 4))\nx")
    assert freed(kernel)


def test_a_cycle_is_collected_by_the_end_of_the_cell(kernel):
    kernel.run(MAKE + "\nloop = Holder(x); loop.itself = loop; del x")
    assert not freed(kernel)
    kernel.run("del loop")
    assert freed(kernel)


def test_a_result_that_gets_a_field_later_lets_go_too(kernel):
    kernel.run("late = Holder(None); late")
    kernel.run(MAKE + "\nlate.field = x")
    kernel.run("del x, late")
    assert freed(kernel)


def test_a_local_field_does_not_outlive_the_cell_that_failed(kernel):
    kernel.attempt(f"def f():\n    global watch\n    {MAKE}\n    fail(5)\nf()")
    # The frames without fields are still there to debug.
    code = "import sys; print(watch(), sys.last_traceback.tb_next.tb_next.tb_frame.f_locals)"
    assert kernel.run(code).stream() == "None {'value': 5}\n"


def test_debug_sees_a_named_field_and_lets_go_afterwards(kernel):
    kernel.run(MAKE)
    kernel.attempt("fail(x)")
    request = kernel.client.execute("%debug")
    for command in ("p value.shape", "q"):
        kernel.client.get_stdin_msg(timeout=60)
        kernel.client.input(command)
    assert "(4, 4)" in kernel.finish(request).stream()
    kernel.run("del x")
    assert freed(kernel)


def test_the_cache_gives_a_field_while_it_has_a_name(kernel):
    count = kernel.run(MAKE + "\nx").reply["execution_count"]
    kernel.run("[1, 2]")
    assert kernel.run(f"print(_, __ is x, Out[{count}] is x, _{count} is x)").stream() == "[1, 2] True True True\n"
    kernel.run("del x")
    assert freed(kernel)
    assert "held a field" in kernel.run(f"Out[{count}]").value


def test_a_field_taken_from_the_cache_is_kept(kernel):
    kernel.run(MAKE + "\nx")
    kernel.run("kept = _; del x")
    assert not freed(kernel)


def test_cells_that_drop_nothing_cost_no_collection(kernel):
    kernel.run(MAKE + "\nnested = [Holder(ti.Vector.field(2, ti.f32, 4))]; before = gc.get_stats()")
    kernel.run("x")
    assert kernel.run("gc.get_stats() == before").value == "True"
