"""Dynamic nodes."""

import fieldnote as ti
import numpy as np
import pytest


@pytest.mark.parametrize("parent", ["dense", "pointer", "bitmasked"])
def test_parallel_appends_are_all_kept_and_visited(arch, parent):
    items = ti.field(ti.i32)
    lists = getattr(ti.root, parent)(ti.i, 12).dynamic(ti.j, 100, chunk_size=16)
    lists.place(items)

    @ti.kernel
    def fill():
        for k in range(900):
            items[k % 10].append(k + 1)

    @ti.kernel
    def total() -> ti.i32:
        result = 0
        for i, j in items:
            result += items[i, j]
        return result

    fill()
    assert np.array_equal(np.sort(items.to_numpy()[:10, :90]), np.arange(1, 901).reshape(90, 10).T)
    ti.deactivate(lists, 0)
    assert [ti.length(lists, i) for i in (0, 1, 11)] == [0, 90, 0]
    assert total() == sum(k + 1 for k in range(900) if k % 10)
    ti.root.deactivate_all()
    assert total() == 0 and not items.to_numpy().any()


def test_a_full_list_raises_and_keeps_its_items(arch):
    items = ti.field(ti.i32)
    ti.root.dynamic(ti.i, 10).place(items)

    @ti.kernel
    def push(count: ti.i32):
        for _ in range(count):
            items.append(7)

    push(8)
    with pytest.raises(ti.TaichiRuntimeError, match="full list, which holds 10 items at most, at `items.append"):
        push(50)
        ti.sync()
    assert items.length() <= 10 and (items.to_numpy()[:8] == 7).all()
    items.deactivate()
    push(10)
    assert items.length() == 10


def test_a_list_can_be_refilled_many_times_in_one_loop(arch):
    scratch, sums = ti.field(ti.i32), ti.field(ti.i32, 16)
    ti.root.dense(ti.i, 16).dynamic(ti.j, 8, 4).place(scratch)

    @ti.kernel
    def churn():
        for i in sums:
            for _ in range(200):
                scratch[i].deactivate()
                sums[i] += scratch[i, 0]
                for k in range(i % 8):
                    scratch[i].append(k + 1)
                sums[i] += scratch[i].length()

    churn()
    assert sums.to_numpy().tolist() == [200 * (i % 8) for i in range(16)]


def test_a_write_extends_a_list(arch):
    x = ti.Struct.field({"mass": ti.f32, "at": ti.math.ivec2})
    ti.root.dense(ti.i, 2).dynamic(ti.j, 1000, 32).place(x, offset=(-1, 0))

    @ti.kernel
    def push() -> ti.i32:
        return ti.append(x.parent(), 0, ti.Struct(mass=2.0, at=ti.Vector([3, 4]))) + x[-1].length()

    x[-1, 499].mass = 1
    assert push() == 500 + 501
    assert x[-1, 500].at.to_list() == [3, 4] and ti.sparse.usage(x) == 501 / 2000
