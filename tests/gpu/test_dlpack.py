"""Memory that is lent and borrowed through DLPack. A field behind a plain wrapper stands in for another library."""

import gc

import fieldnote as ti
import numpy as np
import pytest


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Old(Foreign):
    """A library from before DLPack 1.0, which notes the stream that it was given."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        self.stream = stream
        return self.array.__dlpack__()


class Capsule:
    def __init__(self, capsule, device=(2, 0)):
        self.__dlpack__, self.__dlpack_device__ = lambda **_: capsule, lambda: device


@pytest.fixture
def cuda(arch):
    if arch.name != "cuda":
        pytest.skip("this is about CUDA memory")
    return arch


@ti.kernel
def add_one(array: ti.types.ndarray()):
    for at in ti.grouped(array):
        array[at] += 1


@pytest.mark.parametrize("dtype", [ti.i8, ti.u16, ti.f16, ti.i64, ti.f64])
def test_a_kernel_works_in_place_on_lent_memory(cuda, dtype):
    x = ti.Vector.field(2, dtype, (3, 5))
    x[2, 1] = [5, 7]
    assert x.__dlpack_device__() == (2, 0)
    old = Old(x.get_scalar_field(1))
    add_one(Foreign(x))
    add_one(old)
    assert old.stream == 1
    assert (x[2, 1].to_list(), x[0, 0].to_list()) == ([6, 9], [1, 2])


def test_a_fault_is_raised_before_the_lender_can_look(cuda):
    @ti.kernel
    def overrun(array: ti.types.ndarray()):
        array[array.shape[0]] = 1

    with pytest.raises(IndexError):
        overrun(Foreign(ti.ndarray(ti.f32, 4)))


def test_a_capsule_keeps_its_memory_and_no_longer(cuda):
    def reserved():
        gc.collect()
        return ti._core.describe_device("cuda")["reserved_bytes"]

    capsule = ti.field(ti.u8, 100 << 20).__dlpack__(max_version=(1, 0))
    with_it = reserved()
    del capsule
    assert with_it - reserved() >= 100 << 20


def test_copies_stay_on_the_device_and_may_overlap(cuda):
    values = np.arange(16).reshape(4, 4)
    matrix, copy = ti.Matrix.ndarray(4, 4, ti.i32, ()), ti.field(ti.f32, (4, 4), order="ji")
    matrix.from_numpy(values)
    copy.from_numpy(Foreign(matrix))
    copy.from_numpy(Foreign(copy))
    add_one(Capsule(copy.__dlpack__(copy=True)))
    np.testing.assert_array_equal(np.from_dlpack(copy, device="cpu"), values)


def test_a_tape_keeps_the_values_that_a_borrowed_array_had(cuda):
    weights, x, loss = ti.field(ti.f32, 3), ti.field(ti.f32, 3, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    weights.fill(2)

    @ti.kernel
    def weigh(by: ti.types.ndarray()):
        for i in x:
            loss[None] += by[i] * x[i]

    with ti.ad.Tape(loss):
        weigh(Foreign(weights))
        weights.fill(5)
    assert x.grad.to_numpy().tolist() == [2, 2, 2]


def test_memory_that_the_back_end_cannot_reach_is_refused(cuda):
    capsule = ti.field(ti.f32, 4).__dlpack__()
    with pytest.raises(ValueError, match="another device"):
        add_one(Capsule(capsule, (2, 1)))
    ti.init(arch=ti.cpu, offline_cache=False)
    with pytest.raises(ValueError, match="in CUDA memory, which ti.cpu cannot reach"):
        add_one(Capsule(capsule))


def test_a_shader_back_end_lends_only_copies(gpu):
    if gpu.name == "cuda":
        pytest.skip("CUDA lends its own memory")
    x = ti.field(ti.i32, 3)
    x.fill(4)
    assert x.__dlpack_device__() == (1, 0) and np.from_dlpack(x).tolist() == [4, 4, 4]
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(x, copy=False)
