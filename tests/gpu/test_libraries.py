"""PyTorch, CuPy and JAX themselves, where they are installed."""

import fieldnote as ti
import numpy as np
import pytest


@ti.kernel
def add_one(array: ti.types.ndarray()):
    for at in ti.grouped(array):
        array[at] += 1


@ti.kernel
def total(array: ti.types.ndarray()) -> ti.f32:
    result = 0.0
    for at in ti.grouped(array):
        result += array[at]
    return result


def test_pytorch(arch):
    torch = pytest.importorskip("torch")
    device = "cuda" if arch.name == "cuda" and torch.cuda.is_available() else "cpu"
    tensor = torch.zeros(4, 6, device=device, requires_grad=True)
    add_one(tensor[1:, ::2].T)
    assert total(tensor) == tensor.sum() == 9
    assert total(torch.tensor([1 + 2j], device=device).conj().imag) == -2
    with pytest.raises(ValueError, match="must hold"):
        add_one(tensor.bfloat16())

    x = ti.Vector.field(3, ti.i32, (4, 2))
    x.from_torch(tensor.reshape(4, 2, 3))
    assert x.to_torch(device).tolist() == tensor.reshape(4, 2, 3).tolist()
    if arch.name == device:
        torch.from_dlpack(x)[3, 1] = 7
        assert x[3, 1].to_list() == [7, 7, 7]


def test_cupy_on_a_stream_of_its_own(arch):
    if arch.name != "cuda":
        pytest.skip("CuPy has only CUDA memory")
    cupy, x = pytest.importorskip("cupy"), ti.field(ti.f32, 1 << 20)
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.ones(1 << 20, "f4")
        add_one(array)
        x.from_numpy(array + 1)
        assert float(cupy.from_dlpack(x).min()) == 3


def test_jax_arrays_are_read_and_never_written(arch):
    jax = pytest.importorskip("jax")
    device = jax.devices()[0] if arch.name == "cuda" else jax.devices("cpu")[0]
    array = jax.device_put(np.arange(6, dtype=np.float32).reshape(2, 3), device)
    assert total(array) == 15
    with pytest.raises(ValueError, match="read-only"):
        add_one(array)
