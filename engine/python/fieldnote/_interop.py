"""Arrays of other libraries, through DLPack."""

from typing import Any

import numpy as np

from . import _core

# DLPack's numbers for devices, and for the stream that the engine uses.
CPU, CUDA = (1, 0), (2, 0)
_HOST_KINDS, _CUDA_KINDS = (1, 3), (2, 13)
_DEFAULT_STREAM = 1


def is_on_cuda(array: Any) -> bool:
    """Whether this is another library's array, in the memory of the device that `ti.cuda` uses."""
    if isinstance(array, np.ndarray | _core.FieldBase) or not hasattr(array, "__dlpack_device__"):
        return False
    kind, number = array.__dlpack_device__()
    return kind in _CUDA_KINDS and number == 0


def borrow(array: Any) -> tuple[Any, bool, bool]:
    """An array's capsule, whether it is in CUDA memory, and whether writes are wrong though the capsule allows them."""
    is_frozen = type(array).__module__.startswith("jax")
    if hasattr(array, "resolve_neg"):
        # PyTorch may only note that a view is negated, and its capsule does not tell.
        is_frozen, array = array.is_neg(), array.detach().resolve_neg()
    kind, number = array.__dlpack_device__()
    if kind in _HOST_KINDS:
        options = {}
    elif kind in _CUDA_KINDS and number == 0:
        # The lender makes this stream wait for its own.
        options = {"stream": _DEFAULT_STREAM}
    else:
        raise ValueError(f"this {type(array).__name__} is on another device: move it to the CPU or to cuda:0")
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = array.__dlpack__(**options)
    return capsule, bool(options), is_frozen


def lend(field: Any, **options: Any) -> Any:
    """The capsule of a field or an ndarray: a view where DLPack can describe its memory, and otherwise a copy."""
    device, copy = options.get("dl_device"), options.get("copy")
    if field._is_on_cuda and device in (None, CUDA):
        return field._lend(bool(copy), (options.get("max_version") or (0, 0))[0] >= 1)
    try:
        array = field.__array__(copy=False if copy is False else None)
    except ValueError as error:
        raise BufferError(*error.args) from None
    return array.__dlpack__(**{name: value for name, value in options.items() if name != "stream"})


def readable(array: Any) -> Any:
    """Anything array-like as an array that the engine can read, copied only if it must be."""
    if hasattr(array, "resolve_neg"):
        array = array.detach().cpu().resolve_neg()
        # NumPy lacks some of PyTorch's short floats.
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    elif is_on_cuda(array):
        array = np.from_dlpack(array, device="cpu", copy=True)
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a field holds real numbers, not {array.dtype}")
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))
