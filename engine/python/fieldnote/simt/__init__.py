"""How the threads of a GPU work together, inside a parallel loop."""

from . import block, grid, subgroup, warp

__all__ = ["block", "grid", "subgroup", "warp"]
