import pytest


@pytest.fixture
def gpu(arch):
    """As `arch`, without the CPU."""
    if arch.name == "cpu":
        pytest.skip("this is about GPUs")
    return arch


@pytest.fixture
def fast_gpu(gpu):
    """As `gpu`, for tests too large for the interpreter."""
    if gpu.device["name"].startswith("simulated"):
        pytest.skip("too large for the simulated device")
    return gpu
