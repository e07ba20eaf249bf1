"""Whether a back end has a GPU. A software driver does not count, since the CPU back end is faster."""

from .. import _core
from ..exceptions import TaichiRuntimeError


def _has_gpu(arch: str) -> bool:
    try:
        return not _core.describe_device(arch).get("is_software")
    except TaichiRuntimeError:
        return False


def with_cuda() -> bool:
    return _has_gpu("cuda")


def with_vulkan() -> bool:
    return _has_gpu("vulkan")
