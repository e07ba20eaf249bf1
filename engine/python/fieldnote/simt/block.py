"""A block: `block_dim` consecutive iterations of a parallel loop, which share memory and can wait for each other."""

from .._core import _group_barrier as sync
from .._core import _group_fence as mem_sync
from .._core import _group_lane as thread_idx
from .._core import _shared_array as SharedArray
from .._core import global_thread_idx, i32
from .._functions import func
from ._lanes import total

__all__ = [
    "SharedArray", "global_thread_idx", "mem_sync", "sync", "sync_all_nonzero", "sync_any_nonzero",
    "sync_count_nonzero", "thread_idx",
]  # fmt: skip


@func
def sync_count_nonzero(predicate):
    """Waits for the block, and counts its threads whose predicate is true."""
    return i32(total(0, predicate != 0))


@func
def sync_any_nonzero(predicate):
    """Waits for the block, and gives 1 if the predicate is true in some thread."""
    return i32(sync_count_nonzero(predicate) > 0)


@func
def sync_all_nonzero(predicate):
    """Waits for the block, and gives 1 if the predicate is true in every thread."""
    return i32(sync_count_nonzero(predicate == 0) == 0)
