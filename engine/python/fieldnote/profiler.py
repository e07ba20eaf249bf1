"""Times kernels, once `ti.init(kernel_profiler=True)` has been called."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import _core
from ._runtime import cfg
from ._unsupported import lookup, refuse
from .exceptions import TaichiRuntimeError


class KernelTimes(NamedTuple):
    """The launches of one kernel. Times are in milliseconds, and leave out compilation."""

    counter: int
    min: float
    max: float
    avg: float


def _times() -> dict[str, KernelTimes]:
    if not cfg.kernel_profiler:
        raise TaichiRuntimeError("kernels are not being timed: call ti.init(kernel_profiler=True) first")
    return {
        name: KernelTimes(count, 1e3 * least, 1e3 * most, 1e3 * total / count)
        for name, (count, total, least, most) in _core.kernel_times(False).items()
    }


def query_kernel_profiler_info(name: str) -> KernelTimes:
    """The times of the kernel with this name."""
    return _times().get(name, KernelTimes(0, 0.0, 0.0, 0.0))


def get_kernel_profiler_total_time() -> float:
    """The seconds that all kernels have run for."""
    return sum(times.counter * times.avg for times in _times().values()) / 1e3


def clear_kernel_profiler_info() -> None:
    """Forgets the launches so far."""
    _core.kernel_times(True)


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Prints each kernel's share of the time, the slowest first."""
    total = 1e3 * get_kernel_profiler_total_time()
    print(f"{'share':>6} {'total ms':>10} {'count':>8} {'min ms':>9} {'avg ms':>9} {'max ms':>9}  kernel")
    for name, times in sorted(_times().items(), key=lambda item: -item[1].counter * item[1].avg):
        spent = times.counter * times.avg
        spread = f"{times.min:9.3f} {times.avg:9.3f} {times.max:9.3f}"
        print(f"{spent / total:6.1%} {spent:10.3f} {times.counter:8} {spread}  {name}")


def set_kernel_profiler_toolkit(toolkit_name: str = "default") -> bool:
    """Accepts the default way of timing, which is the only one."""
    if toolkit_name != "default":
        refuse(f"the profiler toolkit {toolkit_name!r}", "toolkit but the default")
    return True


@contextmanager
def collect_kernel_profiler_metrics(metric_list: Any = None) -> Iterator[None]:
    """Times only the launches inside the block, and prints them at its end."""
    clear_kernel_profiler_info()
    yield
    print_kernel_profiler_info()


def print_memory_profiler_info() -> None:
    """Prints the living fields, as `%fields` does."""
    import __main__

    from .magics import fields

    print(fields(vars(__main__)))


def __getattr__(name: str) -> Any:
    return lookup(__name__, f"profiler.{name}")
