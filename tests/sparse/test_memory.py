"""What sparse fields take, and what survives a copy or a change of back end."""

import copy
import gc
import os
import pickle
import weakref

import fieldnote as ti
import numpy as np
import pytest

MIB = 2**20


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@ti.kernel
def occupy(x: ti.template(), first: ti.i32, count: ti.i32):
    for block in range(first, first + count):
        x[block, 0] = block + 1


@ti.kernel
def paint(x: ti.template()):
    for cell in ti.grouped(x):
        x[cell] = 1


def huge():
    """A field of 64 GiB, in blocks of 64 KiB."""
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 2**20).dense(ti.j, 2**14).place(x)
    return x


def test_memory_follows_the_active_cells(arch):
    if arch.name != "cpu":
        pytest.skip("a driver's memory is not this process's")
    x = huge()

    def fill(count):
        occupy(x, 0, count)
        paint(x)

    fill(1)
    ti.deactivate_all_snodes()
    base = resident()
    fill(1024)
    assert 60 * MIB < resident() - base < 80 * MIB
    ti.deactivate_all_snodes()
    assert resident() - base < 24 * MIB
    fill(1024)
    alive, x = weakref.ref(x), None
    assert alive() is None and resident() - base < 12 * MIB


def test_a_pool_on_a_gpu_grows_between_launches(arch):
    if arch.name == "cpu":
        pytest.skip("a pool on the CPU is never resized")
    x = huge()
    with pytest.raises(ti.TaichiRuntimeError, match="run out of blocks"):
        occupy(x, 0, 2100)
        ti.sync()
    occupy(x, 0, 2100)
    assert [x[block, 0] for block in (0, 1000, 2099, 2100)] == [1, 1001, 2100, 0]
    grown = x._memory[1]
    x.parent(2).deactivate_all()
    assert x._memory[1] < grown / 2


def test_a_destroyed_tree_raises(arch):
    x, builder = ti.field(ti.i32), ti.FieldsBuilder()
    builder.pointer(ti.i, 4).dense(ti.j, 4).place(x)
    tree = builder.finalize()
    occupy(x, 0, 2)
    tree.destroy()
    ti.deactivate_all_snodes()
    for use in (lambda: occupy(x, 0, 2), lambda: x[0, 0], x.to_numpy):
        with pytest.raises(ti.TaichiRuntimeError, match="freed"):
            use()


def test_a_kernel_keeps_no_tree_alive(arch):
    gc.collect()
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).dense(ti.j, 4).place(x)
    occupy(x, 0, 2)
    node, x = weakref.ref(x.parent()), None
    assert node() is None


def test_fields_move_with_the_back_end(arch):
    x = huge()
    occupy(x, 5, 3)
    ti.init(arch=ti.cpu, offline_cache=False)
    occupy(x, 100, 1)
    arch()
    assert [x[block, 0] for block in (4, 5, 7, 100)] == [0, 6, 8, 101]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_keeps_the_tree_and_what_is_active(arch, clone):
    x, y, items = ti.field(ti.f32), ti.Struct.field({"v": ti.math.vec2}), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.ij, 64)
    blocks.bitmasked(ti.ij, 4).place(x, y, offset=(-8, 0))
    blocks.dynamic(ti.k, 50).place(items)
    x[-8, 1], x[100, 100], y[7, 7].v, items[1, 2, 9] = 0, 2, [3, 4], 0
    ti.activate(blocks, [60, 60])

    x2, y2, items2, blocks2 = clone((x, y, items, blocks))
    assert np.array_equal(x2.to_numpy(), x.to_numpy()) and y2[7, 7].v.to_list() == [3, 4]
    assert ti.sparse.usage(x2) == 3 / 256**2 and ti.is_active(blocks2, [60, 60])
    assert ti.length(items2.parent(), [1, 2]) == 10
    blocks2.deactivate_all()
    assert (x2[100, 100], y2[7, 7].v.x, x[100, 100]) == (0, 0, 2)


def test_a_snapshot_says_how_much_is_active(arch):
    x = ti.field(ti.f32)
    ti.root.pointer(ti.ij, 4).dense(ti.ij, 8).place(x)
    x[9, 9] = 1
    bundle = x._repr_mimebundle_()
    assert "6.2% active" in bundle["text/plain"] and bundle["image/png"].startswith(b"\x89PNG")
