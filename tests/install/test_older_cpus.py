"""One build serves every x86-64 CPU, and a code cache that a newer one filled does no harm."""

import os
import shutil
import subprocess
import sys

import pytest

PROGRAM = """\
import fieldnote as ti
halves = ti.field(ti.f16, 1000)
@ti.kernel
def total() -> float:
    result = 0.0
    for i in halves:
        halves[i] = ti.sin(i * 0.01) * ti.floor(i * 0.25) + 1
        result += halves[i]
    return result
print(ti._core.describe_device("cpu")["name"], total())
"""


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_a_cpu_without_avx_gives_the_same_answer(tmp_path):
    def run(*emulator):
        variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output([*emulator, sys.executable, "-c", PROGRAM], env=variables, text=True).split()

    here, there = run(), run("qemu-x86_64", "-cpu", "Nehalem")
    assert "128-bit" in there
    assert float(there[-1]) == pytest.approx(float(here[-1]), rel=1e-3)
