"""The engine's fields, in each layout, draw as their NumPy copies do."""

import fieldnote as ti
import numpy as np
import pytest
from fieldnote.display import mimebundle


@pytest.fixture(autouse=True)
def engine():
    ti.init(arch=ti.cpu)


def in_blocks():
    field = ti.field(ti.f32)
    ti.root.dense(ti.ij, 4).dense(ti.ij, 8).place(field)
    return field


@pytest.mark.parametrize(
    "make",
    [
        lambda: ti.field(ti.f16, (32, 32)),
        lambda: ti.field(ti.f64, (32, 32), order="ji"),
        lambda: ti.field(ti.f32, (32, 32, 3)),
        lambda: ti.Vector.field(2, ti.f32, (32, 32)),
        lambda: ti.Vector.field(3, ti.f32, (32, 32), layout=ti.Layout.SOA),
        lambda: ti.Vector.ndarray(3, ti.f32, (32, 32)),
        in_blocks,
    ],
)
def test_a_field_draws_as_its_copy(make):
    field = make()
    field.from_numpy(np.random.default_rng(0).random(field.to_numpy().shape))
    assert field._repr_mimebundle_() == mimebundle(field.to_numpy())
    gui, images = ti.GUI(res=32), []
    for source in (field, field.to_numpy()):
        gui.set_image(source)
        images.append(gui.get_image())
    np.testing.assert_array_equal(*images)


def test_each_member_of_a_struct_has_a_picture():
    inner = ti.types.struct(strain=ti.math.mat2)
    particles = ti.Struct.field({"at": ti.math.vec2, "id": ti.i32, "state": inner}, shape=50)
    particles.state.strain.fill(1.5)
    assert particles._repr_mimebundle_()["text/plain"].splitlines() == [
        "at, shape (50,), vec2 f32, range 0 to 0, all finite",
        "id, shape (50,), i32, range 0 to 0",
        "state.strain, shape (50,), mat2×2 f32, norm 3 to 3, all finite",
    ]


def test_indices_start_at_the_offset(capsys):
    field = ti.field(ti.i32, (4, 6), offset=(-2, -3))
    field[1, -3] = 7
    ti.show(field, slice=0)
    assert capsys.readouterr().out == "4 × 6, i32, j = -3, range 0 to 7\n"


def test_a_field_without_axes_is_its_value():
    field = ti.Vector.field(2, ti.i32, ())
    field[None] = [3, 4]
    assert field._repr_mimebundle_() == {"text/plain": "shape (), vec2 i32: [3, 4]"}


@pytest.mark.parametrize("kind", ["dense", "pointer"])
@pytest.mark.parametrize("element", [float, ti.types.struct(mass=float)])
def test_a_destroyed_field_says_so(kind, element):
    field, builder = ti.field(element), ti.FieldsBuilder()
    getattr(builder, kind)(ti.i, 4).place(field)
    tree = builder.finalize()
    assert "image/png" in field._repr_mimebundle_()
    tree.destroy()
    assert "freed" in field._repr_mimebundle_()["text/plain"]
