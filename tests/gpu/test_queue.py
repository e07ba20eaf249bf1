"""Launches are queued, and faults, prints and interrupts find their way back."""

import os
import signal
import threading

import fieldnote as ti
import pytest


def test_a_fault_is_raised_at_the_next_read_and_skips_later_launches(gpu):
    x, later = ti.field(ti.i32, 8), ti.field(ti.i32, ())

    @ti.kernel
    def write(at: ti.i32):
        for i in range(2):
            x[at * i] = 5

    @ti.kernel
    def follow():
        later[None] += 1

    write(12345)
    follow()
    with pytest.raises(IndexError, match=r"\(12345,\).*x\[at \* i\]"):
        later[None]
    assert later[None] == 0
    follow()
    assert later[None] == 1


def test_a_faulted_iteration_adds_nothing_to_a_reduction(gpu):
    totals = ti.field(ti.i32, 4)

    @ti.kernel
    def count(into: ti.i32):
        for _ in range(1000):
            totals[into] += 1

    count(1 << 29)
    with pytest.raises(IndexError):
        ti.sync()
    count(3)
    assert totals.to_numpy().tolist() == [0, 0, 0, 1000]


def test_with_debug_the_call_itself_raises(gpu):
    gpu(debug=True)

    @ti.kernel
    def require(x: ti.i32):
        assert x > 0, f"got {x}"

    with pytest.raises(AssertionError, match="got -2"):
        require(-2)


def test_every_thread_prints(gpu, capsys):
    @ti.kernel
    def speak(offset: ti.i64):
        for i in range(600):
            print(offset + i, ti.f64(i) / 4, ti.cast(-i % 100, ti.i8))

    speak(1 << 40)
    assert sorted(capsys.readouterr().out.splitlines()) == [f"{2**40 + i} {i / 4:.12f} {-i % 100}" for i in range(600)]


def test_elements_written_from_python_reach_kernels_in_order(gpu):
    x = ti.field(ti.i32, 10_000)

    @ti.kernel
    def double():
        for i in range(100):
            x[i * 100] *= 2

    for _ in range(3):
        for i in range(0, 10_000, 100):
            x[i] = x[i] + 1 if i % 200 else i
        double()
    assert x.to_numpy()[::100].tolist() == [14 if i % 200 else 2 * i for i in range(0, 10_000, 100)]


def test_an_interrupt_stops_a_kernel_and_keeps_the_fields(fast_gpu):
    x = ti.field(ti.u32, 2)
    x[1] = 7

    @ti.kernel
    def churn(rows: ti.i32, rounds: ti.i32):
        for i, j in ti.ndrange(rows, 4000):
            value = ti.u32(i + j)
            for _ in range(rounds):
                value = (value ^ (value >> 7)) * 69069 + 1
            if value == 0:
                x[0] = 1

    churn(1, 1)
    ti.sync()
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        churn(1000, 20_000 if fast_gpu.device["is_software"] else 2**31 - 1)
        ti.sync()
    churn(1, 1)
    assert x[1] == 7
