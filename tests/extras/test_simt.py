"""Shared arrays, barriers, and warp and subgroup operations."""

import fieldnote as ti
import numpy as np
import pytest
from fieldnote.simt import block, subgroup, warp


@pytest.fixture
def gpu(arch):
    if arch.name == "cpu":
        pytest.skip("the CPU has no blocks")
    return arch


def test_the_cpu_and_serial_code_are_refused(arch):
    @ti.kernel
    def wait():
        block.sync()
        block.SharedArray(4, float)

    with pytest.raises(ti.TaichiCompilationError, match="needs a GPU" if arch.name == "cpu" else "parallel loop"):
        wait()


def test_serial_code_is_a_block_of_one_thread(gpu):
    @ti.kernel
    def alone() -> int:
        warp.sync(ti.u32(1))
        return subgroup.reduce_add(7) + block.thread_idx()

    assert alone() == 7


def test_a_tiled_product(gpu):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 12, 12)).astype(np.float32)
    product = np.zeros_like(a)

    @ti.kernel
    def multiply(a: ti.types.ndarray(), b: ti.types.ndarray(), product: ti.types.ndarray()):
        ti.loop_config(block_dim=16)
        for row, column, i, j in ti.ndrange(3, 3, 4, 4):
            tiles, total = block.SharedArray((4, 4), ti.math.vec2), 0.0
            for step in range(a.shape[0] // 4):
                tiles[i, j] = [a[4 * row + i, 4 * step + j], b[4 * step + i, 4 * column + j]]
                block.sync()
                for k in range(4):
                    total += tiles[i, k].x * tiles[k, j].y
                block.sync()
            product[4 * row + i, 4 * column + j] = total

    multiply(a, b, product)
    assert np.array_equal(product, a @ b)


@pytest.mark.parametrize(("dtype", "count"), [(ti.i32, 100), (ti.f32, 100), (ti.i16, 1)])
def test_atomics_in_full_and_partial_blocks(gpu, dtype, count):
    out = ti.Vector.field(4, ti.i32, count)

    @ti.kernel
    def add_up():
        ti.loop_config(block_dim=48)
        for i in out:
            total = block.SharedArray(1, dtype)
            total[0] += ti.cast(i + 1, dtype)
            odd = block.sync_count_nonzero(i % 2)
            out[i] = [ti.i32(total[0]), odd, block.thread_idx(), ti.global_thread_idx()]

    add_up()
    blocks = [range(count)[i // 48 * 48 :][:48] for i in range(count)]
    wanted = [[sum(it) + len(it), len(it) // 2, i % 48, i] for i, it in enumerate(blocks)]
    assert out.to_numpy().tolist() == wanted


def test_threads_may_part_ways_around_barriers(gpu):
    out = ti.field(ti.i32, 40)

    @ti.kernel
    def leave_one_by_one():
        ti.loop_config(block_dim=8)
        for i in out:
            if i % 8 == 3:
                continue
            rounds = 0
            while rounds < i % 8:
                out[i] += block.sync_count_nonzero(1)
                rounds += 1

    leave_one_by_one()
    assert out.to_numpy().tolist() == [0, 6, 11, 0, 19, 22, 24, 25] * 5


def test_a_fault_before_a_barrier_is_raised(gpu):
    @ti.kernel
    def poke(reach: int) -> int:
        seen = 0
        for i in range(256):
            shared = block.SharedArray(128, float)
            for _ in range(reach):
                shared[i % 128 * reach] += 1
                block.sync()
            seen += int(shared[i % 128])
        return seen

    with pytest.raises(IndexError, match=r"outside shape \(128,\) of a shared array"):
        poke(100)
    assert poke(1) == 256


def test_limits_and_gradients_are_refused(gpu):
    x = ti.field(float, 4, needs_grad=True)

    @ti.kernel
    def reverse(length: ti.template()):
        for i in x:
            shared = block.SharedArray(length, float)
            shared[i] = x[i]
            block.sync()
            x[i] = shared[3 - i]

    with pytest.raises(ti.TaichiRuntimeError, match="shared arrays take 80000 bytes"):
        reverse(20_000)
    with pytest.raises(ti.TaichiRuntimeError, match="cannot be differentiated"):
        reverse.grad(4)


def test_warp_operations(gpu):
    out = ti.Vector.field(6, ti.i32, 64)

    @ti.kernel
    def talk():
        for i in out:
            everyone = ti.u32(0xFFFFFFFF)
            out[i] = [
                warp.shfl_down_i32(everyone, i, 3),
                ti.i32(warp.shfl_xor_f32(everyone, i, 1)),
                ti.i32(warp.ballot(i < 35)),
                warp.all_nonzero(everyone, i < 35),
                ti.i32(warp.match_any(everyone, i // 8)),
                warp.unique(everyone, i < 35),
            ]

    talk()
    wanted = [
        [i + 3 * (i % 32 < 29), i ^ 1, -1 if i < 32 else 7, i < 32, 255 << i % 32 // 8 * 8, i < 32] for i in range(64)
    ]
    assert np.array_equal(out.to_numpy(), np.array(wanted).astype(np.int32))


@pytest.mark.parametrize("dtype", [ti.i32, ti.f64])
def test_scans_skip_the_threads_that_are_absent(gpu, dtype):
    data = np.random.default_rng(1).integers(0, 4, 50)
    values, out = ti.field(dtype, 50), ti.Vector.field(3, dtype, 50)
    values.from_numpy(data)

    @ti.kernel
    def scan():
        for i in values:
            if values[i] != 0:
                out[i] = [subgroup.exclusive_add(values[i]), subgroup.reduce_add(values[i]), subgroup.elect()]

    scan()
    for got, warp_data in zip(np.split(out.to_numpy(), [32]), np.split(data, [32])):
        present = warp_data[warp_data != 0]
        wanted = [[present[:at].sum(), present.sum(), at == 0] for at in range(len(present))]
        assert got[warp_data != 0].tolist() == wanted
