"""Fields, trees and ndarrays, and the arrays of other libraries."""

import copy
import pickle

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")

BASE = np.arange(5 * 40, dtype=np.float32).reshape(5, 40)
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-3],
    "narrow": lambda a: a[:, 4:7],
    "empty": lambda a: a[:0],
}


@ti.kernel
def stamp(array: ti.types.ndarray(ndim=2)):
    for i, j in array:
        array[i, j] += 1000 * i + array.shape[1] * j


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpy_arguments_of_any_strides_are_written_in_place(view):
    ours, expected = BASE.copy(), BASE.copy()
    stamp(view(ours))
    i, j = np.indices(view(expected).shape)
    view(expected)[...] += 1000 * i + i.shape[1] * j
    np.testing.assert_array_equal(ours, expected)


def test_overlapping_arguments_see_each_others_writes():
    @ti.kernel
    def relay(source: ti.types.ndarray(), target: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(source.shape[0]):
            target[i] = source[i] + 1

    apart, shared = np.zeros(6, np.int32), np.zeros(6, np.int32)
    relay(np.zeros(5, np.int32), apart[1:])
    relay(shared[:-1], shared[1:])
    assert apart.tolist() == [0, 1, 1, 1, 1, 1]
    assert shared.tolist() == [0, 1, 2, 3, 4, 5]


def test_one_field_under_two_names():
    a, b = ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def run(x: ti.template(), y: ti.template()) -> int:
        x[None] = 1
        y[None] = 2
        return x[None]

    assert [run(a, b), run(a, a), run(b, a)] == [1, 2, 1]


def test_read_only_arrays_can_be_read_but_not_written():
    frozen = np.broadcast_to(np.float32(2), (3, 4))

    @ti.kernel
    def total(array: ti.types.ndarray(dtype=ti.types.vector(4, ti.f32))) -> float:
        return array[2].sum()

    assert total(frozen) == 8
    with pytest.raises(ValueError, match="read-only"):
        stamp(frozen)


def test_arrays_with_no_axes_and_arrays_through_dlpack():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    @ti.kernel
    def double(array: ti.types.ndarray()):
        for at in ti.grouped(array):
            array[at] *= 2

    single, row = np.array(21, np.int32), np.arange(3, dtype=np.int32)
    double(single)
    double(Foreign(row))
    assert (single, row.tolist()) == (42, [0, 2, 4])


@pytest.mark.parametrize("make", [ti.field, ti.ndarray])
def test_copies(make):
    array, values = make(ti.types.matrix(2, 3, ti.f32), (4, 5)), np.arange(120).reshape(4, 5, 2, 3)
    array.from_numpy(np.asfortranarray(values).astype(">i2"))
    twins = [copy.deepcopy(array), pickle.loads(pickle.dumps(array)), make(ti.types.matrix(2, 3, ti.i32), (4, 5))]
    twins[2].copy_from(array)
    array.fill([[1, 2, 3], [4, 5, 6]])
    assert array[3, 4].to_list() == [[1, 2, 3], [4, 5, 6]]
    for twin in twins:
        np.testing.assert_array_equal(twin.to_numpy(), values)
    with pytest.raises(ValueError, match=r"\(4, 5, 2, 3\).*\(4, 5\)"):
        array.from_numpy(np.zeros((4, 5)))


def test_asarray_is_a_view_on_the_cpu(arch):
    field = ti.Vector.field(2, ti.f32, (3, 4))
    field[1, 2] = [5, 6]
    assert np.asarray(field)[1, 2].tolist() == np.from_dlpack(field, device="cpu")[1, 2].tolist() == [5, 6]
    if arch.name == "cpu":
        np.asarray(field)[0, 0, 1] = 7
        np.array(field)[0, 0, 0] = 8
        assert field[0, 0].to_list() == [0, 7]


def test_a_component_is_a_field_of_its_own():
    field = ti.Matrix.field(2, 2, ti.i32, 3)
    corner = field.get_scalar_field(1, 0)
    corner.fill(4)

    @ti.kernel
    def run():
        for i in corner:
            corner[i] += i
            field[i][0, 1] = field[i][1, 0]

    run()
    assert field.to_numpy().reshape(3, 4).tolist() == [[0, 4, 4, 0], [0, 5, 5, 0], [0, 6, 6, 0]]
    assert corner[2] == 6


def test_trees_give_shapes():
    fine, coarse = ti.field(ti.i32), ti.field(ti.i32)
    block = ti.root.dense(ti.j, 3).dense(ti.i, 2)
    block.place(coarse)
    block.dense(ti.ij, (4, 2)).place(fine)
    assert (coarse.shape, fine.shape, fine.parent(2)) == ((2, 3), (8, 6), block)

    @ti.kernel
    def run():
        for cell in ti.grouped(fine):
            coarse[ti.rescale_index(fine, block, cell)] += 1
        for i, j in block:
            coarse[i, j] += 10 * j

    run()
    assert coarse.to_numpy().tolist() == [[8, 18, 28]] * 2


def test_addresses_show_the_axis_order():
    field = ti.field(ti.i32, (3, 5), order="ji", offset=(1, 1))

    @ti.kernel
    def address(i: int, j: int) -> ti.u64:
        return ti.get_addr(field, [i, j])

    assert [address(*at) - address(1, 1) for at in [(2, 1), (1, 2)]] == [4, 12]

    @ti.kernel
    def address_by_leaf() -> ti.u64:
        return ti.get_addr(field.snode, [2, 1])

    assert address_by_leaf() == address(2, 1)


def test_clamped_arrays():
    @ti.kernel
    def at(array: ti.types.ndarray(boundary="clamp"), i: int) -> int:
        return array[i]

    assert [at(np.array([4, 5, 6], np.int32), i) for i in (-9, 1, 9)] == [4, 5, 6]


@pytest.mark.parametrize(
    ("annotation", "element"),
    [
        (ti.types.ndarray(ti.types.vector()), (5,)),
        (ti.types.ndarray(ti.types.vector(dtype=ti.i32), ndim=1), (2,)),
        (ti.types.ndarray(ti.types.matrix(m=3)), (2, 3)),
        (ti.types.ndarray(element_dim=2), (3, 2)),
        (ti.types.ndarray(ti.i32, element_shape=(4,)), (4,)),
    ],
)
def test_an_annotation_may_leave_the_size_of_the_elements_open(annotation, element):
    @ti.func
    def first(values: annotation):
        return values[0]

    @ti.kernel
    def total(values: annotation) -> int:
        return first(values).sum()

    ndarray = ti.ndarray(ti.types.MatrixType(ti.i32, element), 6)
    ndarray.fill(1)
    assert total(ndarray) == total(np.ones((6, *element), np.int32)) == np.prod(element)
    with pytest.raises(ValueError, match="required element type"):
        total(ti.ndarray(ti.i32, 6))


@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_a_component_is_filled_and_copied_alone(shape):
    field = ti.Vector.field(2, ti.i32, shape, offset=(-1,) * len(shape))
    first, second = field.get_scalar_field(0), field.get_scalar_field(1)
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1.0
    first.fill(7)
    second.from_numpy(values)
    assert field.to_numpy().tolist() == np.stack([0 * values + 7, values], -1).tolist()
    assert second.to_numpy().tolist() == values.tolist()
