"""Whether a back end can be opened."""

from .. import _core
from ..exceptions import TaichiRuntimeError


def _opens(arch: str) -> bool:
    try:
        _core.device_name(arch)
    except TaichiRuntimeError:
        return False
    return True


def with_cuda() -> bool:
    return _opens("cuda")


def with_vulkan() -> bool:
    return _opens("vulkan")
