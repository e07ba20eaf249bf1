"""Saving and restoring fields and the random state."""

import collections
import dataclasses
import enum
import functools
import json
import random
import signal
import subprocess
import sys
from types import SimpleNamespace

import fieldnote as ti
import numpy as np
import pytest
from fieldnote.checkpoint import restore, save
from fieldnote.exceptions import CheckpointError


@pytest.fixture
def path(tmp_path, arch):
    return tmp_path / "état 1.npz"


@ti.kernel
def draw() -> float:
    return ti.random()


def model():
    bodies = ti.Struct.field({"mass": ti.f64, "place": ti.math.vec2}, shape=3)
    heat = ti.field(ti.f32, (4, 2), offset=(-1, 0), order="ji", needs_grad=True)
    return {"heat": heat, "sim": SimpleNamespace(bodies=bodies, heat=heat, layers=[ti.ndarray(ti.u8, 2)]), "steps": 3}


def test_a_fresh_engine_goes_on_from_the_saved_state(path, arch):
    old = model()
    old["heat"][2, 1], old["heat"].grad[-1, 0], old["sim"].layers[0][1] = 5, 6, 7
    old["sim"].bodies[2].place = [8, 9]
    draw()
    save(path, old)
    numbers = draw(), random.random(), np.random.rand()
    with np.load(path, allow_pickle=False) as file:
        assert file["heat"][3, 1] == 5
        assert json.loads(file["fieldnote.manifest"].item())["version"] == 1
    ti.reset()
    arch(random_seed=99)
    new = model()
    assert len(restore(path, new)) == 5
    assert [new["heat"][2, 1], new["heat"].grad[-1, 0], new["sim"].layers[0][1]] == [5, 6, 7]
    assert new["sim"].bodies[2].place.to_list() == [8, 9]
    assert (draw(), random.random(), np.random.rand()) == numbers


def test_missing_variables_are_made_but_missing_objects_are_not(path):
    old, new = model(), {}
    old["heat"].grad[2, 1] = 4
    save(path, {"heat": old["heat"], "same": old["heat"]})
    restore(path, new)
    assert new["same"] is new["heat"]
    assert new["heat"].grad[2, 1] == 4
    save(path, old)
    with pytest.raises(CheckpointError, match=r"`sim\..*` does not exist"):
        restore(path, empty := {})
    assert not empty


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        (lambda a: ti.field(ti.f32, 5), r"shape \[4\], but now has \[5\]"),
        (lambda a: ti.field(ti.i32, 4), "dtype f32, but now has i32"),
        (lambda a: 3, "now something else"),
        (lambda a: a, "now one field"),
    ],
)
def test_a_mismatch_changes_nothing(path, other, complaint):
    a = ti.field(ti.f32, 4)
    save(path, {"a": a, "b": ti.field(ti.f32, 4)})
    a.fill(1)
    with pytest.raises(CheckpointError, match=complaint):
        restore(path, {"a": a, "b": other(a)})
    assert a[0] == 1


def test_damage_is_harmless_or_changes_nothing(path):
    fields = {"a": ti.field(ti.i32, 2000), "b": ti.field(ti.i32, 2000)}
    save(path, fields)
    whole, chance, refused = path.read_bytes(), random.Random(0), 0
    places = [*range(0, 200, 3), *range(len(whole) - 200, len(whole)), *chance.sample(range(len(whole)), 60)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :] for at in places]
    for damaged in [b"", b"text", whole[:-1], whole[: len(whole) // 2], *flipped]:
        path.write_bytes(damaged)
        for field in fields.values():
            field.fill(1)
        try:
            restore(path, fields)
            wanted = 0
        except CheckpointError:
            wanted, refused = 1, refused + 1
        assert all((field.to_numpy() == wanted).all() for field in fields.values())
    assert refused > 100


def test_a_later_format_is_refused(path):
    np.savez(path, **{"fieldnote.manifest": np.array(b'{"version": 2}')})
    with pytest.raises(CheckpointError, match="format 2"):
        restore(path, {})


KILLED_WHILE_SAVING = """
import os, signal, sys
import fieldnote as ti

class Fatal(ti.ScalarField):
    def __array__(self, *args, **options):
        os.kill(os.getpid(), signal.SIGKILL)

last = Fatal(ti.f32)
ti.root.dense(ti.i, 1).place(last)
ti.checkpoint.save(sys.argv[1], {"a": ti.field(ti.f32, 100_000), "last": last})
"""


def test_a_killed_process_leaves_the_old_file_whole(path):
    save(path, {"a": ti.field(ti.f32, 4)})
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before


def test_fields_are_found_in_every_ordered_holder(path):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        field: object

        @ti.kernel
        def step(self):
            pass

        def plain(self):
            pass

    side, fields = enum.Enum("Side", "LEFT"), [ti.field(int, ()) for _ in range(12)]
    grid = np.empty((1, 1), object)
    grid[0, 0] = fields[0]
    holders = {
        "grid": grid,
        "slotted": Slotted(fields[1]),
        "tiles": {(0, np.int64(1)): fields[2], side.LEFT: fields[3], object(): fields[4]},
        "ring": collections.deque(fields[5:6]),
        "call": lambda a=fields[6], b=fields[7], *, c=fields[8]: None,
        "step": Slotted(fields[9]).step,
        "plain": Slotted(fields[10]).plain,
        "bound": functools.partial(print, fields[11]),
    }
    for number, field in enumerate(fields, 1):
        field[None] = number
    assert "tiles[(0, 1)]" in save(path, holders)
    for field in fields:
        field[None] = 0
    restore(path, holders)
    assert [field[None] for field in fields] == [*range(1, 13)]
