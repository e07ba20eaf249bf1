"""A long session of random cells leaves the kernel's resources flat. `FIELDNOTE_CELLS=10000` runs the full length."""

import os
import random

import psutil

CELLS = int(os.environ.get("FIELDNOTE_CELLS", 160))
# Code is flat once the cache is full. A short session cannot fill it, so it goes round a few programs instead.
PROGRAMS = CELLS if CELLS >= 10_000 else 2
MIB = 1 << 20

PRELUDE = """
import taichi as ti, fieldnote, numpy as np
ti.init(offline_cache=False)

class Holder:
    def __init__(self, field):
        self.field, self.itself = field, self
"""
ALLOCATE = [
    "x = ti.field(float, (512, 512)); x.fill(1)",
    "x = ti.field(float); ti.root.dense(ti.ij, 64).dense(ti.ij, 8).place(x); x.fill(2)",
    "x = Holder(ti.field(float, (512, 512), needs_grad=True)).field; x.fill(3)",
]
DEFINE = """\
@ti.kernel
def step(k: int) -> float:
    for i, j in x:
        x[i, j] = 0.5 * x[i, j] + (i + {n}) % 7
    total = 0.0
    for i in range(8):
        total += x[i + k, 0] * {n}.5
    return total
step(0)"""
USE = [
    "step(1)",
    "print(np.asarray(x).sum(), x[3, 4])",
    "x",
    "[x, Holder(x)]",
    "gui = ti.GUI(res=64)\nfor _ in range(3):\n    gui.contour(x)\n    gui.show()",
]
FAIL = ["step(1000)", "(lambda held: 1 / 0)(Holder(x))", "ti.field(float, (1 << 25, 1 << 25))"]
DROP = "x = step = None"


def resources(kernel):
    process = psutil.Process(kernel.manager.provisioner.pid)
    maps = process.memory_maps(grouped=False)
    return {
        "host memory": process.memory_info().rss,
        "code memory": sum(each.rss for each in maps if "x" in each.perms and not os.path.exists(each.path)),
        "device memory": int(kernel.run("print(ti._core.bytes_in_use())").stream()),
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
    }


def test_failed_cells_are_not_kept_as_syntax_trees(start_kernel):
    kernel = start_kernel()
    for request in [kernel.client.execute("[[[[1 / 0]]]]", stop_on_error=False) for _ in range(120)]:
        kernel.finish(request)
    count = "import ast, gc; gc.collect(); sum(type(item) is ast.Module for item in gc.get_objects())"
    assert int(kernel.run(count).value) < 60


def test_resources_stay_flat(arch, start_kernel, monkeypatch):
    monkeypatch.setenv("TI_ARCH", arch.name)
    kernel, choose = start_kernel(), random.Random(8)
    kernel.run(PRELUDE)

    def run_round(number, allocate, uses):
        for code in [allocate, DEFINE, *uses, DROP]:
            outcome = kernel.attempt(code.replace("{n}", str(number % PROGRAMS)), allow_stdin=True)
            assert outcome.reply["status"] == ("error" if code in FAIL else "ok"), outcome.reply

    # Each kind of cell loads and compiles some things once.
    for number, allocate in enumerate(2 * ALLOCATE):
        run_round(number, allocate, USE + FAIL if number < len(ALLOCATE) else [])
    rounds, measured = CELLS // 5, []
    for number in range(rounds):
        run_round(number, choose.choice(ALLOCATE), choose.sample(USE + FAIL, 2))
        if number in (rounds * 6 // 10, rounds - 1):
            measured.append(resources(kernel))
    before, after = measured
    print(
        f"\n{arch.name}, after {CELLS * 6 // 10} and {CELLS} cells:", {key: (before[key], after[key]) for key in after}
    )
    # IPython keeps the text of each cell, and a few names for it.
    slack = {"host memory": 8 * MIB + CELLS * 1500, "code memory": before["code memory"] // 20, "threads": 1}
    slack["descriptors"] = 2  # It may be saving its history just now.
    assert {key: after[key] - before[key] for key in after if after[key] > before[key] + slack.get(key, 0)} == {}
