"""A long session leaves nothing behind on the device or in its driver."""

import gc
import os

import fieldnote as ti
import numpy as np
import pytest


@ti.kernel
def count_up(x: ti.types.ndarray(), end: ti.i32):
    for i in range(end):
        x[i] = i


def holdings(arch):
    gc.collect()
    ti.sync()
    device = ti._core.describe_device(arch.name)
    process = [len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task")]
    return np.array([device["reserved_bytes"], device["pipelines"], *process])


# A driver's own cache may be writing a file, on a thread that it has just started.
SLACK = [0, 0, 4, 4]


def test_rounds_that_allocate_run_fail_and_drop_hold_no_more(gpu):
    def play(number):
        x, host = ti.ndarray(ti.i32, 8 + number * 7919 % 20_000), np.zeros(4, np.int32)
        count_up(x, 8)
        count_up(host, 4)
        assert x[7] + host[3] == 10
        with pytest.raises(IndexError):
            count_up(host, 5)
        if number % 100 == 0:
            assert ti.field(ti.u8, (70 << 20) + number)[number] == 0

    for number in range(50):
        play(number)
    before = holdings(gpu)
    for number in range(50, 100 if gpu.device["name"].startswith("simulated") else 1000):
        play(number)
    assert all(holdings(gpu) - before <= SLACK)


def test_defining_a_kernel_again_loads_no_more_code(gpu):
    def play(number):
        x = ti.field(ti.f32, 16)

        @ti.kernel
        def scale():
            for i in x:
                x[i] = i * number

        scale()
        assert x[3] == 3 * number

    for number in range(5):
        play(number)
    before = holdings(gpu)
    for number in range(5, 100):
        play(number)
    assert all(holdings(gpu) - before <= SLACK)
