"""What kernels and Python can do to the cells of sparse nodes.

A node has hidden fields that stand for its activity and for the lengths of its lists, and all here is an access to
one of those. These are plain functions, so a kernel inlines them.
"""

from __future__ import annotations

from typing import Any

import fieldnote as ti

from ._snode import SNode

__all__ = ["grid", "usage"]


def _node(node: Any, use: str, *kinds: str) -> Any:
    if not isinstance(node, SNode):
        raise TypeError(f"{use} takes a node, such as x.parent(), and not a {type(node).__name__}")
    if node._activity is None or (kinds and node._kind not in kinds):
        raise TypeError(f"{use} needs a {' or '.join(kinds) or 'sparse'} node, and this one is {node._kind}")
    return node


def _lists(field: Any, use: str) -> Any:
    if field._lengths is None:
        raise TypeError(f"{use} needs a field that is placed on a dynamic node")
    return field._lengths


def _flat(indices: Any) -> Any:
    if isinstance(indices, (list, tuple, ti.Matrix)):
        return [index for item in indices for index in _flat(item)]
    return [indices]


def _moved(indices: Any, field: Any, sign: int) -> Any:
    """Turns the indices of a list from a node's into a field's, or back."""
    return [index + sign * least for index, least in zip(_flat(indices), field._least)]  # noqa: B905


def is_active(node: SNode, indices: Any) -> Any:
    """1 if the node's cell is active, and 0 if not. The indices are the node's: see `ti.rescale_index`."""
    return _node(node, "ti.is_active")._activity[indices]


def activate(node: SNode, indices: Any) -> None:
    """Activates a cell of a node, and the cells above it."""
    _node(node, "ti.activate")._activity[indices] = 1


def deactivate(node: SNode, indices: Any) -> None:
    """Deactivates a cell of a pointer or bitmasked node and all below it, or empties a list of a dynamic node."""
    if _node(node, "ti.deactivate", "pointer", "bitmasked", "dynamic")._kind == "dynamic":
        node._lengths[indices] = 0
    else:
        node._activity[indices] = 0


def length(node: SNode, indices: Any) -> Any:
    """The number of items in a list of a dynamic node."""
    return _node(node, "ti.length", "dynamic")._lengths[indices]


def _only_field(node: SNode) -> Any:
    fields = [field for reference in node._placed if (field := reference()) is not None]
    if len(fields) != 1:
        raise TypeError(f"ti.append needs a node with one field, and this one has {len(fields)}: use x[i].append")
    return fields[0]


def append(node: SNode, indices: Any, val: Any) -> Any:
    """In a kernel, adds an item to a list of a dynamic node, and returns its position. A full list raises."""
    field = _only_field(_node(node, "ti.append", "dynamic"))
    return _list_append((field, _moved(indices, field, 1) if any(field._least) else indices), val)


def _position(field: Any, key: Any) -> Any:
    return _moved(key, field, -1) if any(field._least) else key


def _list_append(target: Any, val: Any) -> Any:
    field, key = target
    position = ti.atomic_add(_lists(field, "append")[_position(field, key)], 1)
    field[key, position + field._least[-1]] = val
    return position


def _list_length(target: Any) -> Any:
    return _lists(target[0], "length")[_position(target[0], target[1])]


def _list_deactivate(target: Any) -> None:
    _lists(target[0], "deactivate")[_position(target[0], target[1])] = 0


def deactivate_all_snodes() -> None:
    """Deactivates every cell of every sparse node."""
    from ._tree_fields import deactivate_under

    deactivate_under(None)


def grid(field_dict: dict[str, Any], shape: Any) -> Any:
    """A field of structs with these members, each of whose cells is active or not."""
    if len(shape) not in (2, 3):
        raise ValueError(f"a sparse grid has 2 or 3 axes, and this shape has {len(shape)}")
    made = ti.Struct.field(field_dict)
    ti.root.bitmasked(ti.axes(*range(len(shape))), shape).place(made)
    return made


def usage(x: Any) -> float:
    """The share of a field's cells that are active."""
    from math import prod

    from ._tree_fields import count_active

    return 1.0 if x._activity is None else float(count_active(x) / prod(x.shape))
