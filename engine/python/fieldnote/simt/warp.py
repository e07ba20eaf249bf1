"""A warp: 32 consecutive threads of a block, under CUDA's names. `mask` has a bit for each thread that takes part."""

from .._core import _group_barrier, bit_cast, cast, f32, i32, u32
from .._functions import func
from . import _lanes
from ._lanes import ballot, lane

__all__ = [
    "active_mask", "all_nonzero", "any_nonzero", "ballot", "match_all", "match_any", "shfl_down_f32", "shfl_down_i32",
    "shfl_sync_f32", "shfl_sync_i32", "shfl_up_f32", "shfl_up_i32", "shfl_xor_f32", "shfl_xor_i32", "sync", "unique",
]  # fmt: skip


@func
def active_mask():
    """The threads of the warp that get here."""
    return ballot(True)


@func
def sync(mask):
    """Waits for the warp."""
    _group_barrier()


@func
def any_nonzero(mask, predicate):
    """1 if the predicate is true in some thread."""
    return i32(ballot(predicate) & cast(mask, u32) != 0)


@func
def all_nonzero(mask, predicate):
    """1 if the predicate is true in every thread."""
    return 1 - any_nonzero(mask, predicate == 0)


@func
def unique(mask, predicate):
    """1 if the predicate is true in every thread, or in none."""
    return all_nonzero(mask, predicate) | (1 - any_nonzero(mask, predicate))


@func
def match_any(mask, value):
    """The threads whose value has the same bits as this one's."""
    present, same = active_mask() & cast(mask, u32), u32(0)
    for source in range(_lanes.WIDTH):
        if bit_cast(_lanes.shuffle(value, source, present), u32) == bit_cast(value, u32):
            same |= u32(1) << u32(source)
    return same & present


@func
def match_all(mask, val):
    """`mask` if the value has the same bits in every thread, and otherwise 0."""
    leader = _lanes.shuffle(val, _lanes.first(active_mask() & cast(mask, u32)), cast(mask, u32))
    return cast(mask, u32) * u32(all_nonzero(mask, bit_cast(leader, u32) == bit_cast(val, u32)))


def _shuffles(dtype, source):
    @func
    def shuffle(mask, val, offset):
        """Another thread's `val`, or this one's own if that thread does not take part."""
        return _lanes.shuffle(cast(val, dtype), source(lane(), offset), active_mask() & cast(mask, u32))

    return shuffle


shfl_sync_i32, shfl_sync_f32 = (_shuffles(it, lambda own, index: index % _lanes.WIDTH) for it in (i32, f32))
shfl_up_i32, shfl_up_f32 = (_shuffles(it, lambda own, offset: own - offset) for it in (i32, f32))
shfl_down_i32, shfl_down_f32 = (_shuffles(it, lambda own, offset: own + offset) for it in (i32, f32))
shfl_xor_i32, shfl_xor_f32 = (_shuffles(it, lambda own, bits: own ^ bits) for it in (i32, f32))
