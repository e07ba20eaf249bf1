"""Pointer and bitmasked nodes."""

import itertools

import fieldnote as ti
import numpy as np
import pytest


@ti.kernel
def visits(grid: ti.template(), counts: ti.types.ndarray()):
    for cell in ti.grouped(grid):
        counts[cell] += 1


def visited(grid):
    """Where a loop goes. It goes nowhere twice."""
    counts = np.zeros(grid.shape, np.int32)
    visits(grid, counts)
    assert counts.max() <= 1
    return counts == 1


def build(levels):
    nodes = [ti.root]
    for kind, size in levels:
        nodes.append(getattr(nodes[-1], kind)(ti.ij, size))
    return nodes[1:]


TREES = {
    "blocks": [("pointer", 6), ("dense", 8)],
    "odd sizes": [("dense", (2, 1)), ("pointer", (3, 5)), ("dense", (5, 3))],
    "mixed": [("pointer", 3), ("bitmasked", 2), ("pointer", 2), ("bitmasked", (2, 4))],
    "masks": [("bitmasked", 5), ("dense", 2), ("bitmasked", 3)],
    "single cells": [("pointer", 4), ("pointer", 6)],
}


@pytest.mark.parametrize("tree", TREES)
def test_random_writes_and_deactivations_agree_with_a_model(arch, tree):
    nodes, x = build(TREES[tree]), ti.Vector.field(2, ti.i32)
    nodes[-1].place(x)
    sparse = [node for node, (kind, _) in zip(nodes, TREES[tree], strict=True) if kind != "dense"]
    random, values = np.random.default_rng(1), np.zeros((*x.shape, 2), np.int32)
    active = [np.zeros(node.shape, bool) for node in sparse]

    @ti.kernel
    def add(cells: ti.types.ndarray(dtype=ti.math.ivec2)):
        for k in cells:
            x[cells[k]] += [1, k]

    @ti.kernel
    def remove(node: ti.template(), cells: ti.types.ndarray(dtype=ti.math.ivec2)):
        for k in cells:
            ti.deactivate(node, cells[k])

    def under(cell, node, array):
        steps = np.array(array.shape[:2]) // node.shape
        return tuple(slice(at * step, (at + 1) * step) for at, step in zip(cell, steps, strict=True))

    for turn in range(8):
        cells = random.integers(0, x.shape, (40, 2), np.int32)
        add(cells)
        for k, cell in enumerate(cells):
            values[tuple(cell)] += [1, k]
            for flags in active:
                flags[tuple(cell * flags.shape // x.shape)] = True
        level = turn % len(sparse)
        cells = random.integers(0, sparse[level].shape, (active[level].size // 3, 2), np.int32)
        remove(sparse[level], cells)
        for cell, array in itertools.product(cells, [values, *active[level:]]):
            array[under(cell, sparse[level], array)] = 0
        assert np.array_equal(x.to_numpy(), values)
        assert all(np.array_equal(visited(node), flags) for node, flags in zip(sparse, active, strict=True))


@pytest.mark.parametrize("block", [(8, 8), (4, 4), (3, 5), (1, 16)])
def test_neighbours_are_read_across_blocks_and_trees(arch, block):
    arch(check_out_of_bound=False)
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    for field in x, y:
        ti.root.pointer(ti.ij, 5).dense(ti.ij, block).place(field, offset=(-7, 2))
    random = np.random.default_rng(2)
    active = np.kron(random.random((5, 5)) < 0.6, np.ones(block, bool))
    values = random.integers(1, 100, x.shape) * active
    x.from_numpy(values)
    shifts = [(0, 0), (1, 0), (0, -1), (-1, 1), (2, -2), (0, 9)]

    @ti.kernel
    def gather():
        for i, j in x:
            for k, (di, dj) in ti.static(enumerate(shifts)):
                y[i, j] += (k + 1) * x[i + di, j + dj]

    gather()
    padded, (n, m) = np.pad(values, 9), x.shape
    expected = sum((k + 1) * padded[9 + di :][:n, 9 + dj :][:, :m] for k, (di, dj) in enumerate(shifts))
    assert np.array_equal(y.to_numpy(), expected * active)
    assert ti.sparse.usage(y) == active.mean()


def test_a_neighbour_outside_the_grid_raises(arch):
    x = ti.field(ti.f32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 8).place(x)
    x[31] = 1

    @ti.kernel
    def shift():
        for i in x:
            x[i] = x[i + 1]

    with pytest.raises(IndexError, match=r"index \(32,\) is outside shape \(32,\) of `x`"):
        shift()
        ti.sync()


def test_threads_that_race_for_blocks_lose_no_update(arch):
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.i, 32)
    top.pointer(ti.i, 32).dense(ti.i, 4).place(x)

    @ti.kernel
    def scatter():
        for k in range(64 * 4096):
            x[k * 37 % 4096] += 1

    for _ in range(5):
        scatter()
        assert (x.to_numpy() == 64).all() and visited(x).all()
        top.deactivate_all()


def test_a_loop_visits_the_blocks_that_were_active_at_its_start(arch):
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 64)
    blocks.dense(ti.i, 16).place(x)
    x[0] = x[160] = 1

    @ti.kernel
    def move() -> ti.i32:
        count = 0
        for i in x:
            count += 1
            x[i + 16] = 1
            ti.deactivate(blocks, i // 16)
        return count

    assert [move() for _ in range(3)] == [32] * 3
    assert np.flatnonzero(visited(blocks)).tolist() == [3, 13]


def test_python_reads_without_activating_and_its_handles_survive_moves(arch):
    v, blocks = ti.Vector.field(3, ti.f32), ti.root.pointer(ti.i, 8)
    blocks.dense(ti.i, 4).place(v)
    assert v[9].to_list() == [0, 0, 0] and not ti.is_active(blocks, 2)
    v[0], v[30] = [1, 2, 3], [4, 5, 6]
    handle = v[30]
    ti.deactivate(blocks, 0)
    handle.y = 7
    assert v[30].to_list() == [4, 7, 6] and v[0].x == 0
    v.fill(2)
    assert v.to_numpy().sum() == 4 * 3 * 2


def test_a_field_can_join_a_tree_that_is_in_use(arch):
    x, y, blocks = ti.field(ti.i32), ti.field(ti.i32), ti.root.pointer(ti.i, 8)
    blocks.dense(ti.i, 4).place(x)

    @ti.kernel
    def drop(block: ti.i32):
        ti.deactivate(blocks, block)

    x[0] = x[5] = x[30] = 1
    drop(1)
    blocks.pointer(ti.i, 2).place(y)
    y[0], y[15] = 2, 3
    drop(0)
    assert (x[0], x[30], y[0], y[15]) == (0, 1, 0, 3)


def test_copies_between_dense_and_sparse_fields(arch):
    x, y, dense = ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.f32, 32)
    for field in x, y:
        ti.root.pointer(ti.i, 8).dense(ti.i, 4).place(field)
    dense[5], y[20] = 2, 9
    x.copy_from(dense)
    y.copy_from(x)
    dense.fill(1)
    dense.copy_from(y)
    assert ti.sparse.usage(x) == 1 / 8
    assert dense.to_numpy().tolist() == [2 * (i == 5) for i in range(32)]
    with pytest.raises(ValueError, match="shapes differ"):
        x.from_numpy(np.zeros(31))


@pytest.mark.parametrize("kind", ["pointer", "bitmasked"])
def test_a_gradient_activates_no_cell(arch, kind):
    x, loss = ti.field(float, 4, needs_grad=True), ti.field(float, (), needs_grad=True)
    y, node = ti.field(float), getattr(ti.root, kind)(ti.i, 4)
    node.place(y, y.grad)
    y[1] = 1

    @ti.kernel
    def load():
        for i in y:
            y[i] = 3 * x[i]

    @ti.kernel
    def blur():
        for i in y:
            loss[None] += y[i - 1] + y[i] + y[i + 1]

    with ti.ad.Tape(loss):
        load()
        blur()
    assert (x.grad.to_numpy().tolist(), visited(node).sum()) == ([0, 3, 0, 0], 1)


def test_gradients_pass_through_sparse_fields(arch):
    x, y, loss = ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.f32, (), needs_grad=True)
    blocks = ti.root.pointer(ti.i, 16)
    blocks.dense(ti.i, 8).place(x, y)
    blocks.lazy_grad()
    x[3], x[100] = 2, 3

    @ti.kernel
    def square():
        for i in x:
            y[i] = x[i] ** 2

    @ti.kernel
    def total():
        for i in y:
            loss[None] += y[i] * x[i]

    with ti.ad.Tape(loss):
        square()
        total()
    assert (loss[None], x.grad[3], x.grad[100]) == (35, 12, 27)
    assert visited(blocks).sum() == 2


def test_misuse_is_named(arch):
    x, y = ti.field(ti.i32), ti.field(ti.i32, 4)
    ti.root.pointer(ti.i, 4).dense(ti.i, 4).place(x)

    @ti.kernel
    def deactivate(node: ti.template()):
        ti.deactivate(node, 0)

    with pytest.raises(ti.TaichiTypeError, match="this one is dense"):
        deactivate(x.parent())
    with pytest.raises(ti.TaichiTypeError, match="takes a node"):
        deactivate(y)
    with pytest.raises(ti.TaichiRuntimeError, match="too large"):
        ti.root.bitmasked(ti.ijk, 2048)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)


@pytest.mark.parametrize("kind", ["pointer", "packed"])
def test_an_assignment_that_folds_into_one_cell_is_a_reduction(arch, kind):
    if kind == "packed":
        best, word = ti.field(ti.types.quant.int(24)), ti.BitpackedFields(32)
        word.place(best)
        ti.root.dense(ti.i, 4).place(word)
    else:
        best = ti.field(ti.i32)
        ti.root.pointer(ti.i, 4).place(best)

    @ti.kernel
    def fold(count: int):
        for i in range(count):
            if i % 7 == 0:
                continue
            best[1] = ti.max(best[1], i * 389 % 1009)
            best[2] = best[2] + 1

    fold(700)
    assert (best[1], best[2]) == (max(i * 389 % 1009 for i in range(700) if i % 7), 600)
