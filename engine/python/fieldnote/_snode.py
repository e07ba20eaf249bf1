"""Trees of nodes. A tree gives its fields their shape, axis order and lifetime; the engine lays out their memory.

A field refers to its node, and a node to its parent. Nothing refers downwards, so a tree keeps no field alive.
"""

from __future__ import annotations

from _weakref import ref
from _weakrefset import WeakSet

from ._core import SparseTree, Vector
from .exceptions import TaichiCompilationError, TaichiRuntimeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from ._fields import Field


class Axis(int):
    """One of a tree's axes: `ti.i` is the first."""


def axes(*numbers: int) -> list[Axis]:
    """The axes of these numbers, so that `ti.axes(0, 1)` is `ti.ij`."""
    return [Axis(number) for number in numbers]


def extents(shape: Any, kind: str) -> list[int]:
    """A shape as a list of positive integers."""
    items = list(shape) if hasattr(shape, "__len__") else [shape]
    if not all(hasattr(item, "__index__") and 0 < item < 2**63 for item in items):
        raise TaichiRuntimeError(f"{shape} is not a valid shape for {kind}: each extent must be a positive integer")
    return [int(item) for item in items]


def least_indices(shape: Sequence[int], offset: Any) -> list[int]:
    """An offset as a list with one index for each axis."""
    least = [0] * len(shape) if offset is None else list(offset) if hasattr(offset, "__len__") else [offset]
    if len(least) != len(shape):
        raise TaichiCompilationError(
            f"The dimensionality of shape and offset must be the same ({len(shape)} != {len(least)})"
        )
    return least


def attach(field: Field, shape: Sequence[int], offset: Any, order: Iterable[int]) -> None:
    """Gives a field its shape."""
    least = least_indices(shape, offset)
    for leaf in field._leaves():
        leaf._place(list(shape), least, list(order), False)


class SNode:
    """A node of a tree. Start from `ti.root` or a `ti.FieldsBuilder`, as in `ti.root.dense(ti.ij, 64).place(x)`."""

    # From the first sparse node down: the engine's tree, this node's level in it, and its hidden fields.
    _tree: Any = None
    _level = 0
    _activity: Any = None
    _lengths: Any = None
    # The most bits that a quantised field may take in each cell.
    _cell_bits = 64
    # Of a leaf: its field, held weakly, since the field holds the leaf.
    _owner: ref[Field] | None = None

    def __init__(
        self, parent: SNode | None = None, sizes: dict[int, int] | None = None, kind: str = "dense", chunk: int = 1
    ) -> None:
        self._parent, self._sizes, self._kind, self._chunk = parent, sizes, kind, chunk
        self._placed: list[ref[Field]] = []
        self._builder: FieldsBuilder | None = parent._builder if parent else None
        # The extent along each axis, with the axes from the slowest in memory to the fastest.
        self._extents: dict[int, int] = dict(parent._extents) if parent else {}
        for axis, size in (sizes or {}).items():
            self._extents[axis] = self._extents.pop(axis, 1) * size
        if parent and sizes is None:
            self._tree, self._level, self._activity = parent._tree, parent._level, parent._activity
        elif parent and (parent._tree or self._is_sparse):
            from ._tree_fields import expose

            self._tree = parent._tree or SparseTree(parent._grid)
            self._level = self._tree.add_level(parent._level, kind, self._grid, chunk)
            expose(self)
            if self._is_sparse:
                sparse_nodes.add(self)

    @property
    def _field(self) -> Field | None:
        return self._owner() if self._owner else None

    @property
    def _is_sparse(self) -> bool:
        return self._kind != "dense"

    @property
    def _grid(self) -> list[tuple[int, int]]:
        return sorted(self._extents.items())

    def _path(self) -> Iterator[SNode]:
        """This node, then those above it."""
        yield self
        if self._parent:
            yield from self._parent._path()

    def __repr__(self) -> str:
        return f"<ti.SNode {self._kind if self._parent else 'root'}, shape={self.shape}>"

    def __reduce__(self) -> Any:
        from ._tree_fields import restore_node

        if self._parent is None:
            return _root, ()
        cells = self._activity._listed()[0] if self._is_sparse and self._tree.is_allocated else None
        return restore_node, (self._parent, self._kind, self._sizes, self._chunk, cells)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis, counted from the root."""
        return tuple(self._extents[axis] for axis in sorted(self._extents))

    @property
    def _space(self) -> tuple[Any, ...]:
        return True, False, *((0, extent, 1) for extent in self.shape)

    def _require_open(self) -> None:
        if self._builder and self._builder.finalized:
            raise TaichiRuntimeError("FieldsBuilder finalized: no more nodes or fields can be added to it")

    def _divide(self, axes: Sequence[int], dimensions: int | Sequence[int], kind: str, chunk: int = 1) -> SNode:
        self._require_open()
        if self._kind == "dynamic":
            raise TaichiRuntimeError("a dynamic node holds fields, and no other nodes")
        sizes = extents(dimensions, "a node")
        sizes = sizes * len(axes) if len(sizes) == 1 else sizes
        if len(sizes) != len(axes) or len(set(axes)) != len(axes):
            raise TaichiRuntimeError(f"a node needs one size for each of its {len(axes)} distinct axes, not {sizes}")
        return SNode(self, dict(sorted(zip(axes, sizes, strict=True))), kind, chunk)

    def dense(self, axes: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        """Adds a level that divides each cell into this many along these axes."""
        return self._divide(axes, dimensions, "dense")

    def pointer(self, axes: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        """As `dense`, but a cell takes memory only while it is active. Writing under a cell activates it."""
        return self._divide(axes, dimensions, "pointer")

    def bitmasked(self, axes: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        """As `dense`, with a flag for each cell that says whether it is active."""
        return self._divide(axes, dimensions, "bitmasked")

    def dynamic(self, axis: Sequence[int], dimension: int, chunk_size: int | None = None) -> SNode:
        """Gives each cell a list of up to `dimension` items, whose memory comes `chunk_size` items at a time."""
        if len(axis) != 1 or any(used >= axis[0] for used in self._extents):
            raise TaichiRuntimeError("a dynamic node needs one axis, which comes after all axes of the nodes above it")
        limit, chunk = extents(dimension, "a node")[0], extents(chunk_size or 64, "a chunk")[0]
        # Each list has a table of its chunks, which must stay small beside them.
        return self._divide(axis, limit, "dynamic", min(max(chunk, int(limit**0.5)), limit))

    def quant_array(self, axes: Sequence[int], dimensions: int | Sequence[int], max_num_bits: int) -> SNode:
        """As `dense`, for a quantised field whose values in this node's cells fit in `max_num_bits` together."""
        from math import prod

        node = self._divide(axes, dimensions, "dense")
        node._cell_bits = min(max_num_bits // (prod(node.shape) // prod(self.shape)), 64)
        if node._cell_bits < 1:
            raise TaichiRuntimeError(f"{dimensions} cells do not fit in {max_num_bits} bits")
        return node

    def place(self, *fields: Any, offset: Any = None) -> SNode:
        """Gives fields that have no shape yet one element in each of this node's cells."""
        from ._fields import Field, _Component

        self._require_open()
        order = [sorted(self._extents).index(axis) for axis in self._extents]
        for field in fields:
            if isinstance(field, list | tuple):
                self.place(*field, offset=offset)
                continue
            if hasattr(field, "_place_in"):
                self._hold(*field._place_in(self, offset))
                continue
            if not isinstance(field, Field):
                raise TypeError(f"only fields can be placed, not {type(field).__name__}")
            if field._is_placed and not isinstance(field, _Component):
                raise TaichiRuntimeError("this field has been placed already")
            whole = getattr(field, "_whole", field)
            if self._tree or whole._quantised or whole._tree:
                from ._tree_fields import place

                place(field, self, offset)
            else:
                attach(field, self.shape, offset, order)
            self._hold(field)
        return self

    def _hold(self, *fields: Field) -> None:
        for field in fields:
            for part in (field, *field._leaves()):
                part._snode = SNode(self)
            if self._kind == "dynamic":
                self._placed.append(ref(field))
            if self._builder:
                self._builder._fields += [ref(getattr(leaf, "_whole", leaf)) for leaf in field._leaves()]

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels up, or None above the root."""
        return self if n <= 0 else self._parent and self._parent.parent(n - 1)

    def lazy_grad(self) -> None:
        """Gives a gradient to each field of floats that has been placed under this node."""
        from ._derivatives import place_under

        place_under(self, "grad")

    def lazy_dual(self) -> None:
        """As `lazy_grad`, for the duals of forward mode."""
        from ._derivatives import place_under

        place_under(self, "dual")

    def deactivate_all(self) -> None:
        """Deactivates every cell of this node, if it is sparse, and of the sparse nodes under it."""
        if sparse_nodes:
            from ._tree_fields import deactivate_under

            deactivate_under(self)


class _Root(SNode):
    """The top of a tree, where Taichi gives the parameters other names."""

    def dense(self, indices: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        return super().dense(indices, dimensions)

    def pointer(self, indices: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        return super().pointer(indices, dimensions)

    def bitmasked(self, indices: Sequence[int], dimensions: int | Sequence[int]) -> SNode:
        return super().bitmasked(indices, dimensions)

    def dynamic(self, index: Sequence[int], dimension: int, chunk_size: int | None = None) -> SNode:
        return super().dynamic(index, dimension, chunk_size)

    def quant_array(self, indices: Sequence[int], dimensions: int | Sequence[int], max_num_bits: int) -> SNode:
        return super().quant_array(indices, dimensions, max_num_bits)


class FieldsBuilder(_Root):
    """The root of a tree whose fields can be freed together, before their last references go."""

    def __init__(self) -> None:
        super().__init__()
        self._builder = self
        self._fields: list[ref[Field]] = []
        self.finalized = False

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        """Allocates the fields, and returns the tree."""
        self._require_open()
        self.finalized = True
        for reference in self._fields:
            if (field := reference()) is not None:
                field._allocate()
        return SNodeTree(self._fields)


class SNodeTree:
    """What `FieldsBuilder.finalize` returns."""

    def __init__(self, fields: list[ref[Field]]) -> None:
        self._fields = fields
        self.destroyed = False

    def destroy(self) -> None:
        """Frees the tree's fields. Any later use of one raises."""
        if self.destroyed:
            raise TaichiRuntimeError("SNode tree has been destroyed")
        self.destroyed = True
        for reference in self._fields:
            if (field := reference()) is not None:
                field._free()


root = _Root()
sparse_nodes: WeakSet[SNode] = WeakSet()


def _root() -> SNode:
    return root


def leaf_for(shape: Sequence[int], order: Sequence[int]) -> SNode:
    """The leaf of a field that was made with a shape."""
    return SNode(SNode(root, {axis: shape[axis] for axis in order}))


def rescale_index(a: Any, b: Any, I: Any) -> Any:  # noqa: E741
    """The index in field or node `b` of the place that has index `I` in `a`."""
    scaled = [I[axis] for axis in range(len(I))]
    for axis, (source, target) in enumerate(zip(a.shape, b.shape)):  # noqa: B905 (the shorter shape decides)
        if axis < len(scaled):
            scaled[axis] = I[axis] // (source // target) if source > target else I[axis] * (target // source)
    return Vector(scaled)
