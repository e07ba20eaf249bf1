"""Values that pass between threads. Where a device has no warps of 32, they go through shared memory."""

from .. import _core
from .._core import _group_barrier, _group_lane, _group_scratch, _group_size, bit_cast, cast, i32, static, u32, u64
from .._functions import func

WIDTH = 32


@func
def lane():
    """This thread's number in its warp."""
    return _group_lane() % WIDTH


@func
def own_bit():
    return u32(1) << u32(lane())


@func
def total(slot, value):
    """The sum of `value` over the threads that get here with this slot."""
    scratch = _group_scratch()
    scratch[slot] = u32(0)
    _group_barrier()
    scratch[slot] += u32(value)
    _group_barrier()
    result = scratch[slot]
    _group_barrier()
    return result


@func
def ballot(predicate):
    """A bit for each thread of the warp that gets here with a true predicate."""
    if static(_core._has_warps()):
        return _core._warp_ballot(u32(1) if predicate else u32(0))
    return total(_group_lane() // WIDTH, own_bit() if predicate else u32(0))


@func
def _trade(word, source):
    if static(_core._has_warps()):
        return _core._warp_shuffle(word, u32(source % WIDTH))
    scratch = _group_scratch()
    scratch[_group_lane()] = word
    _group_barrier()
    result = scratch[source]
    _group_barrier()
    return result


@func
def shuffle(value, source, present):
    """The scalar `value` of lane `source`, or this thread's own if that lane is not among those `present`."""
    exists = 0 <= source < WIDTH and (present >> u32(source)) & u32(1) != 0
    thread = _core.min(_group_lane() - lane() + i32(source), _group_size() - 1) if exists else _group_lane()
    result = value
    if static(value.dtype.itemsize == 8):
        bits = bit_cast(value, u64)
        low, high = _trade(u32(bits), thread), _trade(u32(bits >> 32), thread)
        result = bit_cast(u64(high) << 32 | u64(low), value.dtype)
    elif static(value.dtype == _core.f16):
        result = cast(bit_cast(_trade(bit_cast(cast(value, _core.f32), u32), thread), _core.f32), _core.f16)
    elif static(value.dtype.itemsize == 4):
        result = bit_cast(_trade(bit_cast(value, u32), thread), value.dtype)
    else:
        result = cast(_trade(cast(value, u32), thread), value.dtype)
    return result


@func
def first(lanes):
    """The lowest of these lanes, or -1."""
    return WIDTH - 1 - i32(_core.clz(lanes & (u32(0) - lanes)))


@func
def previous(lanes):
    """The highest of these lanes below this thread's, or -1."""
    return WIDTH - 1 - i32(_core.clz(lanes & (own_bit() - u32(1))))
