"""Sparse and quantised fields. Their memory is a tree's, so what handles a whole field is a kernel."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import fieldnote as ti

from . import _core, _fields, _snode, sparse
from ._snode import SNode
from .exceptions import TaichiRuntimeError

# A sparse field of more scalars than this is described, and not made dense to be shown, unless `ti.show` asks.
_MOST_SHOWN = 1 << 27


@ti.func
def _from_zero(field: ti.template(), index):
    return [index[axis] - field._least[axis] for axis in ti.static(range(len(field.shape)))]


@ti.func
def _from_least(field: ti.template(), index):
    return [index[axis] + field._least[axis] for axis in ti.static(range(len(field.shape)))]


@ti.func
def _export(field: ti.template(), cell, array: ti.template(), row):
    for component in ti.static(field._components):
        if ti.static(component):
            array[row, component] = field[cell][component]
        else:
            array[row] = field[cell]


@ti.func
def _import(field: ti.template(), cell, array: ti.template(), row):
    value = field[cell]
    for component in ti.static(field._components):
        if ti.static(component):
            value[component] = array[row, component]
        else:
            value = array[row]
    return value


@ti.func
def _overwrite(field: ti.template(), cell, value):
    """A zero leaves an inactive cell as it is."""
    if any(value != 0) or any(field[cell] != 0):
        field[cell] = value


@ti.kernel
def _download(field: ti.template(), array: ti.types.ndarray()):
    for cell in ti.grouped(field):
        _export(field, cell, array, _from_zero(field, cell))


@ti.kernel
def _upload(field: ti.template(), array: ti.types.ndarray()):
    for index in ti.grouped(ti.ndrange(*field.shape)):
        cell = _from_least(field, index)
        _overwrite(field, cell, _import(field, cell, array, index))


@ti.kernel
def _fill(field: ti.template(), value: ti.template()):
    field.fill(value)


@ti.kernel
def _copy(target: ti.template(), source: ti.template(), activates: ti.template()):
    target.fill(0)
    for cell in ti.grouped(source):
        if ti.static(activates):
            target[_from_least(target, _from_zero(source, cell))] = source[cell]
        else:
            _overwrite(target, _from_least(target, _from_zero(source, cell)), source[cell])


@ti.kernel
def count_active(field: ti.template()) -> ti.i64:
    count = ti.i64(0)
    for _ in ti.grouped(field):
        count += 1
    return count


@ti.kernel
def _mark(field: ti.template(), mask: ti.template()):
    for cell in ti.grouped(field):
        mask[cell] = 1


@ti.kernel
def _list_active(field: ti.template(), cells: ti.types.ndarray(), values: ti.types.ndarray()):
    count = 0
    for cell in ti.grouped(field):
        row = ti.atomic_add(count, 1)
        for axis in ti.static(range(len(field.shape))):
            cells[row, axis] = cell[axis]
        _export(field, cell, values, row)


@ti.kernel
def _write_listed(field: ti.template(), cells: ti.types.ndarray(), values: ti.types.ndarray()):
    for row in range(cells.shape[0]):
        cell = [cells[row, axis] for axis in ti.static(range(len(field.shape)))]
        field[cell] = _import(field, cell, values, row)


@ti.kernel
def _deactivate_all(cells: ti.template()):
    if ti.static(cells.shape):
        for cell in ti.grouped(cells):
            cells[cell] = 0
    else:
        cells[None] = 0


def deactivate_under(top: SNode | None) -> None:
    """Deactivates the sparse nodes from one node down, or all."""
    for node in list(_snode.sparse_nodes):
        path = list(node._path())
        above = path[1 : path.index(top) + 1] if top in path else path[1:]
        # A node goes with any sparse one above it.
        if (top is None or top in path) and node._tree.is_allocated and not any(it._is_sparse for it in above):
            _deactivate_all(node._activity if node._lengths is None else node._lengths)


class _InTree(_fields.Field):
    """A field takes on this class when it is placed."""

    _node: SNode
    # Copied as it is pickled, with its tree.
    __deepcopy__ = None  # type: ignore[assignment]

    @property
    def _components(self) -> tuple[tuple[int, ...], ...]:
        return tuple(product(*map(range, self.element_shape)))

    @property
    def _memory(self) -> tuple[str, int] | None:  # type: ignore[override]
        """An equal share of the tree's."""
        memory = self._tree.memory
        return memory and (memory[0], memory[1] // max(len(_sharers.get(self._tree, ())), 1))

    @property
    def _is_vast(self) -> bool:
        return self._activity is not None and prod(self.shape + self.element_shape) > _MOST_SHOWN

    def _summary(self) -> str:
        return f"{repr(self)[:-1]}, {count_active(self)} cells active>"

    def __str__(self) -> str:
        return self._summary() if self._is_vast else super().__str__()

    def _picture(self) -> Any:
        return {"text/plain": self._summary()} if self._is_vast else super()._picture()

    def _mask(self) -> Any:
        """A dense field that holds 1 where this one is active."""
        mask = ti.field(ti.u8, self.shape, offset=self._least)
        _mark(self, mask)
        return mask

    def append(self, val: Any) -> Any:
        """In a kernel, adds an item to the one list of a dynamic node, and returns its position."""
        return sparse._list_append((self, ()), val)

    def length(self) -> Any:
        """The number of items in the one list of a dynamic node."""
        return sparse._list_length((self, ()))

    def deactivate(self) -> None:
        """Empties the one list of a dynamic node."""
        sparse._list_deactivate((self, ()))


class _Numeric(_InTree):
    def fill(self, val: Any) -> None:
        """Sets every active element to a scalar, vector or matrix."""
        _fill(self, val)

    def _download(self, array: Any) -> None:
        array[...] = 0
        _download(self, array)

    def _upload(self, array: Any) -> None:
        self._require_shape(array.shape, self.element_shape)
        _upload(self, array)

    def _require_shape(self, shape: tuple[int, ...], element: tuple[int, ...]) -> None:
        if shape != self.shape + element:
            raise ValueError(f"the shapes differ: the field's is {self.shape + element}, and the other's {shape}")

    def _copy(self, target: Any, source: Any) -> None:
        other = source if target is self else target
        self._require_shape(other.shape + other.element_shape, self.element_shape)
        if isinstance(other, _fields.Ndarray):
            target.from_numpy(source._values())
        elif target is not source:
            _copy(target, source, source._activity is not None)

    def _listed(self) -> tuple[Any, Any]:
        """The indices and the values of the active cells."""
        import numpy as np

        count = count_active(self)
        cells = np.empty((count, len(self.shape)), np.int32)
        values = np.empty((count, *self.element_shape), self.dtype.numpy_name)
        _list_active(self, cells, values)
        return cells, values

    def __reduce__(self) -> Any:
        return _place_anew, (self._element, self._node, self._least, *self._listed()), self.__getstate__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a sparse or quantised field cannot be viewed without a copy")
        return self._values(dtype)


class ScalarField(_Numeric, _fields.ScalarField):
    """A sparse or quantised field of scalars."""


class MatrixField(_Numeric, _fields.MatrixField):
    """A sparse or quantised field of vectors or matrices."""


class StructField(_InTree, _fields.StructField):  # type: ignore[misc]
    """A sparse field of structs."""

    def __reduce__(self) -> Any:
        return _join_anew, (self._element, self.field_dict, self._node)


class Activity(ScalarField):
    """Reads as 1 where a node is active. Storing the constant 1 activates a cell, and 0 deactivates it."""

    _memory = None

    @property
    def _activity(self) -> Any:  # type: ignore[override]
        return self


class Lengths(ScalarField):
    """The lengths of a dynamic node's lists. Adding 1 appends to one, and storing 0 empties it."""

    _memory = None


def expose(node: SNode) -> None:
    """Gives a node of a sparse tree its hidden fields."""

    def hidden(kind: type[ScalarField], grid: list[tuple[int, int]]) -> Any:
        field = kind(ti.i32)
        node._tree.expose(field, node._level, grid, kind is Lengths)
        field._tree = node._tree
        return field

    node._activity = hidden(Activity, node._grid)
    if node._kind == "dynamic":
        node._lengths = hidden(Lengths, node._grid[:-1])
        node._lengths._activity = node.parent()._activity  # type: ignore[union-attr]


@ti.kernel
def _activate_listed(activity: ti.template(), cells: ti.types.ndarray()):
    for row in range(cells.shape[0]):
        activity[[cells[row, axis] for axis in ti.static(range(len(activity.shape)))]] = 1


def restore_node(parent: SNode, kind: str, sizes: dict[int, int], chunk: int, cells: Any) -> SNode:
    """A node as it was pickled, with the same cells active."""
    node = SNode(parent, sizes, kind, chunk)
    if cells is not None:
        _activate_listed(node._activity, cells)
    return node


def _place_anew(element: Any, node: SNode, offset: Any, cells: Any, values: Any) -> Any:
    field = _fields._unplaced(element)
    place(field, node, offset)
    _write_listed(field, cells, values)
    return field


def _join_anew(element: Any, members: dict[str, Any], node: SNode) -> Any:
    field = _fields._join(element, members)
    adopt(field, node, next(iter(members.values()))._tree)
    return field


_sharers: WeakKeyDictionary[Any, WeakSet[Any]] = WeakKeyDictionary()


def adopt(field: Any, node: SNode, tree: Any) -> None:
    """Makes a field, or the one that a component is of, behave as a field in a tree."""
    field = getattr(field, "_whole", field)
    if isinstance(field, _fields.StructField):
        field.__class__ = StructField
    else:
        field.__class__ = MatrixField if field.element_shape else ScalarField
        _sharers.setdefault(tree, WeakSet()).add(field)
    if field._tree is None:
        field._tree, field._node, field._snode = tree, node, SNode(node)
        field._activity, field._lengths = node._activity, node._lengths
    elif field._activity is not node._activity and None in (field._activity, node._activity):
        raise TaichiRuntimeError("the components of a field must all be dense, or all be sparse")


def place(field: Any, node: SNode, offset: Any) -> None:
    """Places a field in a sparse node, or a quantised field in any node."""
    least, tree = _snode.least_indices(node.shape, offset), node._tree or _core.SparseTree(node._grid)
    if isinstance(field, _fields.StructField):
        for member in field.field_dict.values():
            place(member, node, offset)
    elif getattr(field, "_whole", field)._quantised:
        from .types.quant import place_alone

        return place_alone(field, node, offset)
    else:
        tree.place(field, node._level, node._grid, least)
    return adopt(field, node, tree)
