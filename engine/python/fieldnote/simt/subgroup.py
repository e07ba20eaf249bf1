"""A warp under Vulkan's names. The threads that reach an operation take part in it."""

import operator

from .. import _core
from .._core import _group_barrier as barrier
from .._core import _group_fence as memory_barrier
from .._core import cast, i32
from .._functions import func
from . import _lanes
from ._lanes import ballot
from ._lanes import lane as invocation_id

__all__ = [
    "all_equal", "all_true", "any_true", "barrier", "broadcast", "broadcast_first", "elect", "group_size",
    "invocation_id", "memory_barrier", "shuffle", "shuffle_down", "shuffle_up", "shuffle_xor",
]  # fmt: skip


def group_size():
    """The number of threads in a full subgroup."""
    return _lanes.WIDTH


@func
def elect():
    """1 in the lowest thread."""
    return i32(_lanes.first(ballot(True)) == invocation_id())


@func
def any_true(cond):
    """1 if the condition holds in any lane."""
    return i32(ballot(cond) != 0)


@func
def all_true(cond):
    """1 if the condition holds in every lane."""
    return i32(ballot(cond == 0) == 0)


@func
def all_equal(value):
    """1 if every lane has the same value."""
    return all_true(value == broadcast_first(value))


@func
def shuffle(value, index):
    """The value of thread `index`, or this one's own if that thread does not take part."""
    return _lanes.shuffle(value, index, ballot(True))


broadcast = shuffle


@func
def broadcast_first(value):
    """The value of the lowest thread."""
    present = ballot(True)
    return _lanes.shuffle(value, _lanes.first(present), present)


@func
def shuffle_xor(value, mask):
    """The value of the lane whose number differs from this one's in the bits of `mask`."""
    return shuffle(value, invocation_id() ^ mask)


@func
def shuffle_up(value, offset):
    """The value of the lane that is `offset` before this one."""
    return shuffle(value, invocation_id() - offset)


@func
def shuffle_down(value, offset):
    """The value of the lane that is `offset` after this one."""
    return shuffle(value, invocation_id() + offset)


def _extreme(dtype, sign):
    """The greatest value of a type, or with a negative sign the least."""
    kind, bits = str(dtype)[0], int(str(dtype)[1:])
    if kind == "f":
        return sign * float("inf")
    least = -(2 ** (bits - 1)) if kind == "i" else 0
    return least if sign < 0 else least + 2**bits - 1


def _scans(combine, identity):
    @func
    def scan(value, present):
        # Each round doubles how far back a thread has combined, and jumps over the threads that are absent.
        so_far, source = value, _lanes.previous(present)
        for _ in _core.static(range(5)):
            earlier, further = _lanes.shuffle(so_far, source, present), _lanes.shuffle(source, source, present)
            if source >= 0:
                so_far, source = combine(earlier, so_far), further
        return so_far

    @func
    def inclusive(value):
        """Combines the values of this thread and all below it."""
        return scan(value, ballot(True))

    @func
    def exclusive(value):
        """Combines the values of all threads below this one."""
        present = ballot(True)
        source = _lanes.previous(present)
        earlier = _lanes.shuffle(scan(value, present), source, present)
        return earlier if source >= 0 else cast(identity(value.dtype), value.dtype)

    @func
    def reduce(value):
        """Combines the values of all threads."""
        present = ballot(True)
        return _lanes.shuffle(scan(value, present), _lanes.WIDTH - 1 - i32(_core.clz(present)), present)

    return {"inclusive": inclusive, "exclusive": exclusive, "reduce": reduce}


for _name, _operation in {
    "add": (operator.add, lambda dtype: 0),
    "mul": (operator.mul, lambda dtype: 1),
    "min": (_core.min, lambda dtype: _extreme(dtype, 1)),
    "max": (_core.max, lambda dtype: _extreme(dtype, -1)),
    "and": (operator.and_, lambda dtype: -1),
    "or": (operator.or_, lambda dtype: 0),
    "xor": (operator.xor, lambda dtype: 0),
}.items():
    for _kind, _function in _scans(*_operation).items():
        globals()[f"{_kind}_{_name}"] = _function
        __all__.append(f"{_kind}_{_name}")
