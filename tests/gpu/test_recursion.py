"""A GPU runs recursive functions on a stack of the engine's making."""

import re

import fieldnote as ti
import pytest


def test_threads_recurse_to_different_depths_from_several_places(arch):
    out = ti.field(ti.i64, 12)

    @ti.real_func
    def fibonacci(n: ti.i32) -> ti.i64:
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)

    @ti.kernel
    def run():
        for i in out:
            out[i] = fibonacci(i) * 1000 + fibonacci(i // 2)

    run()
    numbers = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    assert out.to_numpy().tolist() == [numbers[i] * 1000 + numbers[i // 2] for i in range(12)]


def test_calls_in_loops_keep_their_variables_and_may_be_mutual(arch):
    visits = ti.field(ti.i32, ())

    def walk(n):
        table, total = [0] * 40, 0
        table[n * 7] = n + 1
        for k in range(n):
            if k == 3:
                break
            total += table[(n - k) * 7] * 10 + (walk(k) * 2 if k % 2 else hop(k))
        return total + table[n * 7]

    def hop(n):
        return walk(n - 1) + 3 if n else 1

    @ti.real_func
    def device_walk(n: ti.i32) -> ti.i32:
        visits[None] += 1
        table, total = ti.Vector.zero(ti.i32, 40), 0
        table[n * 7] = n + 1
        for k in range(n):
            if k == 3:
                break
            total += table[(n - k) * 7] * 10 + (device_walk(k) * 2 if k % 2 else device_hop(k))
        return total + table[n * 7]

    @ti.real_func
    def device_hop(n: ti.i32) -> ti.i32:
        return device_walk(n - 1) + 3 if n else 1

    @ti.kernel
    def run(n: ti.i32) -> ti.i32:
        return device_walk(n)

    assert (run(5), visits[None]) == (walk(5), 3)


def test_the_stated_depth_is_the_limit_and_a_fault_inside_is_raised(gpu):
    x = ti.field(ti.i32, 4)

    @ti.real_func
    def descend(n: ti.i32, at: ti.i32) -> ti.i32:
        if n == 1:
            return x[at] + 1
        return 1 + descend(n - 1, at)

    @ti.kernel
    def run(n: ti.i32, at: ti.i32) -> ti.i32:
        return descend(n, at)

    with pytest.raises(RecursionError) as caught:
        run(-1, 0)
    most = int(re.search(r"more than (\d+) deep", str(caught.value))[1])
    assert most > 200 and run(most, 0) == most
    with pytest.raises(RecursionError):
        run(most + 2, 0)
    with pytest.raises(IndexError, match=r"\(9,\)"):
        run(3, 9)
