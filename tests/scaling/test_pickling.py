"""What is pickled by name, and what stays joined in a pickle. tests/jupyter/test_workers.py sends things away."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import fieldnote as ti
import numpy as np
import pytest

SCRIPT = """\
from __future__ import annotations
import multiprocessing, cloudpickle, fieldnote as ti

@ti.dataclass
class Pair:
    a: int
    b: int

if True:
    @ti.kernel
    def product(pair: Pair) -> int:
        return pair.a * pair.b

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(product, [Pair(6, 7)]))
    open("sent", "wb").write(cloudpickle.dumps((product, Pair(2, 5))))
"""


def round_trip(value):
    return pickle.loads(cloudpickle.dumps(value))


def test_a_script_sends_its_kernels_by_name_or_by_value(tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "42\n"
    script.write_text(SCRIPT.replace("pair.a * pair.b", "pair.a + pair.b"))
    product, pair = pickle.loads((tmp_path / "sent").read_bytes())
    assert product(pair) == 10


@pytest.mark.parametrize("clone", [copy.deepcopy, round_trip, lambda it: pickle.loads(pickle.dumps(it))])
def test_what_can_be_imported_stays_itself(clone):
    for value in (ti.math.mix, ti.svd, ti.sin, ti.f32, ti.cpu):
        assert clone(value) is value


def test_a_global_that_only_an_annotation_uses_travels(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, cloudpickle, fieldnote as ti
real = ti.f64

@ti.kernel
def tenth() -> ti.f64:
    value: real = 0.1
    return value

cloudpickle.dump(tenth, sys.stdout.buffer)
""")
    assert pickle.loads(subprocess.check_output([sys.executable, script]))() == 0.1


def test_every_kind_of_parameter_travels():
    Pack = ti.types.argpack(scale=float, array=ti.types.ndarray(ti.f32, 1))

    @ti.real_func
    def bump(value: ti.ref(float)):
        value += 1

    @ti.kernel
    def total(
        pack: Pack,
        points: ti.types.ndarray(ti.math.vec2, boundary="clamp"),
        anything: ti.types.ndarray(),
        axis: ti.template(),
        shift: ti.math.vec2 = (10, 20),
    ) -> float:
        result = pack.scale * pack.array[0] + (points[99] + shift)[axis] + anything[0, 0]
        bump(result)
        return result

    pack, points = Pack(2, np.float32([3])), np.float32([[0, 0], [100, 200]])
    twin, pack = round_trip((total, pack))
    assert twin is not total
    assert twin(pack, points, np.int64([[1000]]), 1) == 6 + 220 + 1000 + 1


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_parts_and_gradients_stay_joined_to_their_field(arch, kind):
    balls, x = ti.Struct.field({"at": ti.math.vec2, "mass": float}), ti.field(float, name="x")
    getattr(ti.root, kind)(ti.i, 4).place(balls, x, x.grad)
    balls[1].mass, x.grad[2] = 3, 5

    balls, mass, height, x, slope = round_trip((balls, balls.mass, balls.at.get_scalar_field(1), x, x.grad))
    mass[1] += 1
    height[1] = 7
    assert (balls[1].mass, balls[1].at.y) == (4, 7)
    assert x.grad is slope and slope[2] == 5 and x.name == "x"


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_a_deep_copy_has_gradients_of_its_own(arch, kind):
    balls, x = ti.Struct.field({"mass": float}), ti.field(float)
    getattr(ti.root, kind)(ti.i, 4).place(balls, balls.grad, x, x.grad)
    array = ti.ndarray(float, 4, needs_grad=True)
    balls.mass.grad[1] = x.grad[1] = array.grad[1] = 5

    twins = copy.deepcopy(balls).mass, copy.deepcopy(x), copy.deepcopy(array)
    balls.mass.grad[1] = x.grad[1] = array.grad[1] = 6
    assert [twin.grad[1] for twin in twins] == [5, 5, 5]


def test_a_tape_follows_a_deep_copy(arch):
    x = ti.field(float, (), needs_grad=True)
    loss = ti.field(float, (), needs_grad=True)

    @ti.kernel
    def triple(source: ti.template()):
        loss[None] += 3 * source[None]

    with ti.ad.Tape(loss):
        triple(copy.deepcopy(x))
    assert x.grad[None] == 3
