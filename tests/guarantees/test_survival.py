"""Forks, restarts, damaged caches and interrupts leave the answers right."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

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


def test_a_forked_child_can_launch(script):
    forks = (
        SUMS + "with multiprocessing.get_context('fork').Pool(2) as pool:\n    assert all(pool.map(work, [5, 7, 9]))"
    )
    assert script(forks).wait(60) == 0


def test_garbage_may_be_collected_while_an_object_is_made(script):
    text = """
import gc
import fieldnote as ti

def square(x: int) -> int:
    return x * x

# Python 3.11 may collect when it allocates a dict, unless it has a spare one. So none is ever freed here.
kept = []
for threshold in range(1, 400):
    gc.set_threshold(threshold % 9 + 1)
    kept += [{} for _ in range(100)]
    kept += [ti.func(square), ti.kernel(square), ti.types.struct(mass=float), ti.Vector([1, 2]), ti.field(int, 2)]
"""
    assert script(text).wait(60) == 0


def test_threads_may_fork_at_once(script):
    forks = """
import logging, threading

def fork():
    for _ in range(60):
        process = multiprocessing.get_context("fork").Process(target=int)
        process.start()
        process.join()

threads = [threading.Thread(target=fork) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""
    assert script(SUMS + forks).wait(60) == 0


def test_an_interrupt_reaches_a_handler_that_calls_the_one_before_it(script):
    text = """
import faulthandler, signal, tempfile

signal.signal(signal.SIGINT, signal.default_int_handler)
large, log = ti.field(float, 1 << 22), tempfile.TemporaryFile()
large.fill(1)
faulthandler.register(signal.SIGINT, log, chain=True)
for count in (1, 2, 3):
    large.fill(count)
    try:
        signal.raise_signal(signal.SIGINT)
        raise SystemExit("no interrupt")
    except KeyboardInterrupt:
        log.seek(0)
        assert log.read().count(b"most recent call first") == count
"""
    assert script(SUMS + text).wait(60) == 0


def test_a_fork_beside_threads_that_launch_and_compile(script):
    forks = """
import os, threading, warnings

@ti.kernel
def add(length: ti.template()):
    for i in spare:
        for k in ti.static(range(length)):
            spare[i] = spare[i] * 3 + k

def keep_busy(compiles):
    for round in range(10**9):
        if done:
            return
        add(round % 50 if compiles else 10)

spare, done = ti.field(ti.i32, 1_000_000), False
# What the engine sets up on first use must not be half done at a fork.
[add(length) for length in range(3)]
threads = [threading.Thread(target=keep_busy, args=[compiles]) for compiles in (False, True)]
warnings.simplefilter("ignore", DeprecationWarning)
[thread.start() for thread in threads]
statuses = []
for step in range(2, 12):
    if (child := os.fork()) == 0:
        add(50 + step)
        os._exit(0 if work(step) else 1)
    statuses.append(os.waitpid(child, 0)[1])
done = True
assert not any(statuses)
"""
    assert script(SUMS + forks).wait(120) == 0


def test_threads_compile_and_launch_at_once(arch):
    def work(number):
        field = ti.field(ti.i32, 1000 + number)

        @ti.kernel
        def fill() -> ti.i32:
            total = 0
            for i in field:
                field[i] = i % (number + 2)
                total += field[i]
            return total

        return [fill() for _ in range(5)] == [sum(i % (number + 2) for i in range(1000 + number))] * 5

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_the_disk_cache_is_shared_private_and_safe_to_damage(script, tmp_path):
    assert [process.wait(60) for process in [script(SUMS), script(SUMS)]] == [0, 0]
    entries = sorted((tmp_path / "cache").rglob("*.fncode"))
    assert len(entries) >= 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in [*entries, entries[0].parent])
    contents = [path.read_bytes() for path in entries]
    entries[0].write_bytes(contents[1])
    entries[1].write_bytes(contents[1][:-40])
    assert script(SUMS).wait(60) == 0
    assert [path.read_bytes() for path in entries] == contents


def test_a_cache_that_cannot_be_written_is_done_without(script, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert script(SUMS).wait(60) == 0


def test_a_full_disk_leaves_no_partial_entry(script, tmp_path):
    full = (
        "import resource, sys\nsys.dont_write_bytecode = True\nresource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))\n"
    )
    assert script(full + SUMS).wait(60) == 0
    assert not [*(tmp_path / "cache").rglob("*.fncode")]


def test_an_interrupt_does_not_wait_for_a_long_compilation(script):
    text = """
import os, signal, threading, time

@ti.kernel
def long():
    for i in x:
        for k in ti.static(range(3000)):
            x[i] = x[(i + k) % 1000] // (x[i] | 1)

def interrupt(idle):
    # The task is so large that it is given a thread of its own.
    while len(os.listdir("/proc/self/task")) <= idle:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, args=[len(os.listdir("/proc/self/task")) + 1]).start()
try:
    long()
except KeyboardInterrupt:
    assert long._history[1] == 0
    os._exit(0 if work(5) else 1)
raise SystemExit("the kernel ran")
"""
    assert script(SUMS + text).wait(120) == 0


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_stops_an_endless_loop():
    ti.init(arch=ti.cpu, offline_cache=False)
    kept, rng = ti.field(ti.i32, 1000), random.Random(0)

    @ti.kernel
    def spin(length: ti.template(), until: ti.i32):
        for i in kept:
            value = i
            while value != until:
                for k in ti.static(range(length)):
                    value = (abs(value) * 3 + min(k, len(f"{k}"))) % 1009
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
