"""Checkpoints of sparse and quantised fields."""

import fieldnote as ti
import pytest
from fieldnote.checkpoint import restore, save
from fieldnote.exceptions import CheckpointError


def test_the_same_cells_are_active_afterwards(arch, tmp_path):
    path, x, items = tmp_path / "state.npz", ti.Vector.field(2, ti.f32), ti.field(ti.i32)
    top = ti.root.pointer(ti.ij, 16)
    top.bitmasked(ti.ij, 4).place(x, offset=(-4, 0))
    top.dynamic(ti.k, 20).place(items)
    x[-1, 2], x[50, 50], items[0, 0, 3] = [1, 2], [0, 0], 9
    ti.activate(top, [7, 7])
    save(path, {"x": x, "items": items})
    ti.deactivate(top, [7, 7])
    x[-1, 2], x[-2, 2], x[20, 0], items[0, 0, 10] = [3, 3], [4, 4], [5, 5], 1
    with pytest.raises(CheckpointError, match="`x` does not exist"):
        restore(path, {"items": items})
    restore(path, {"x": x, "items": items})
    assert [x[-1, 2].y, x[-2, 2].y, x[20, 0].y, items[0, 0, 3], ti.length(items.parent(), [0, 0])] == [2, 0, 0, 9, 4]
    assert [ti.is_active(top, cell) for cell in ([7, 7], [13, 12], [6, 0])] == [1, 1, 0]
    assert ti.sparse.usage(x) == 2 / 64**2
    save(path, {"x": x})
    with pytest.raises(CheckpointError, match="shares a sparse node"):
        restore(path, {"x": x, "items": items})


def test_quantised_values_come_back(arch, tmp_path):
    x, word = ti.field(ti.types.quant.int(5)), ti.BitpackedFields(32)
    word.place(x)
    ti.root.dense(ti.i, 3).place(word)
    x[1] = -7
    save(tmp_path / "state.npz", {"x": x})
    x.fill(2)
    restore(tmp_path / "state.npz", {"x": x})
    assert x.to_numpy().tolist() == [0, -7, 0]
