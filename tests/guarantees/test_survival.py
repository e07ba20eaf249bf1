"""Forks, restarts, damaged caches and interrupts leave the answers right."""

import os
import random
import signal
import subprocess
import sys
import threading

import fieldnote as ti
import pytest

SUMS = """
import multiprocessing
import fieldnote as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.i32, 300_000)

@ti.kernel
def total(step: ti.i32) -> ti.i32:
    result = 0
    for i in x:
        x[i] = i % step
        result += x[i]
    return result

def work(step):
    return total(step) == sum(i % step for i in range(300_000))

assert work(3)
"""


@pytest.fixture
def script(tmp_path):
    """Starts a script whose disk cache is in the test's folder."""

    def start(text):
        path = tmp_path / f"script{len(text)}.py"
        if not path.exists():
            path.write_text(text)
        settings = {"TI_OFFLINE_CACHE": "1", "TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "cache"), "TI_ARCH": "cpu"}
        return subprocess.Popen([sys.executable, path], env=os.environ | settings)

    return start


def test_a_forked_child_can_launch(script):
    forks = (
        SUMS + "with multiprocessing.get_context('fork').Pool(2) as pool:\n    assert all(pool.map(work, [5, 7, 9]))"
    )
    assert script(forks).wait(60) == 0


def test_the_disk_cache_is_shared_private_and_safe_to_damage(script, tmp_path):
    assert [process.wait(60) for process in [script(SUMS), script(SUMS)]] == [0, 0]
    entries = sorted((tmp_path / "cache").rglob("*.fncode"))
    assert len(entries) >= 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in entries)
    contents = [path.read_bytes() for path in entries]
    entries[0].write_bytes(contents[1])
    entries[1].write_bytes(contents[1][:-40])
    assert script(SUMS).wait(60) == 0
    assert [path.read_bytes() for path in entries] == contents


def test_a_cache_that_cannot_be_written_is_done_without(script, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert script(SUMS).wait(60) == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_stops_an_endless_loop():
    ti.init(arch=ti.cpu, offline_cache=False)
    kept, rng = ti.field(ti.i32, 1000), random.Random(0)

    @ti.kernel
    def spin(length: ti.template(), until: ti.i32):
        for i in kept:
            value = i
            while value != until:
                for k in ti.static(range(length)):
                    value = (value * 3 + k) % 1009
                value = value if until < 0 else until
            kept[i] = value

    for length in range(1, 25):
        # Each length is a new compilation, which the earlier moments fall into.
        timer = threading.Timer(rng.uniform(0, 0.04), os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            spin(length, -1)
        spin(length, length)
        assert (kept.to_numpy() == length).all()


def test_a_field_may_have_more_than_two_billion_cells():
    ti.init(arch=ti.cpu, offline_cache=False)
    side = 47_000
    wide = ti.field(ti.u8, (side, side))

    @ti.kernel
    def mark_last_rows():
        for i, j in ti.ndrange((side - 2, side), side):
            wide[i, j] = ti.u8(1 + j % 7 + wide[i - side // 2, side - 1 - j])

    wide[side - 1 - side // 2, 0] = 100
    mark_last_rows()
    assert [wide[side - 1, side - 1], wide[side - 2, 3], wide[side - 3, 3]] == [101 + (side - 1) % 7, 4, 0]
