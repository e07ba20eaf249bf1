"""`fieldnote doctor`: versions, and each back end's device and limits or the reason why it is unavailable."""

import platform
from collections.abc import Iterator
from importlib import metadata

from . import _core
from .exceptions import TaichiRuntimeError


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def _describe(arch: str) -> Iterator[str]:
    try:
        device = _core.describe_device(arch)
    except TaichiRuntimeError as error:
        yield f"unavailable: {error}"
        return
    yield device["name"]
    yield f"memory: {_size(device['memory_bytes'])}"
    if arch == "cpu":
        yield f"threads: {_core.cpu_count()}"
        return
    yield f"driver: {device['driver']}"
    yield f"largest field: {_size(device['max_buffer_bytes'])}"
    yield f"arguments of a loop: {_size(device['max_argument_bytes'])}"
    yield f"a block: {device['block'][0]} threads, {_size(device['block'][1])} shared"
    if bindings := device["bindings"]:
        yield f"storage blocks of a loop: {bindings[0]} of {_size(bindings[1])}"
    yield f"f64: {'yes' if device['f64'] else 'no'}"
    yield f"native atomics: {', '.join(device['native_atomics'])}"
    if device["is_software"]:
        yield "a software driver: ti.gpu passes it over, and a thread's loops may run 65,535 iterations in all"


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def run() -> int:
    """Prints the report. A missing back end is no failure."""
    print(f"fieldnote {_core.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(map(_version, ["numpy", "ipython", "jupyterlab"])))
    for arch in ["cpu", "cuda", "vulkan", "opengl"]:
        print(f"\n{arch:8}" + "\n        ".join(_describe(arch)), flush=True)
    return 0
