"""`%fields`, `%kernels`, `%checkpoint` and `%restore`. Load them into any IPython with `%load_ext fieldnote.magics`."""

import gc
import html
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import CellType, FrameType, ModuleType
from typing import Any

from . import _core, _reach, cells

# The search for a path from a variable to a field visits this many objects at most.
_BUDGET = 200_000


class Table:
    """Rows of text that show as HTML in a notebook, and as aligned columns elsewhere."""

    def __init__(self, heading: Sequence[str], rows: Iterable[Sequence[str]], footer: str) -> None:
        self.heading, self.rows, self.footer = heading, list(rows), footer

    def __repr__(self) -> str:
        rows = [self.heading, *self.rows] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), self.footer])

    def _repr_html_(self) -> str:
        def row(tag: str, texts: Sequence[str]) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts)
                + "</tr>"
            )

        body = "".join(row("td", texts) for texts in self.rows)
        table = f"<table><thead>{row('th', self.heading)}</thead><tbody>{body}</tbody></table>" if body else ""
        return f"{table}<p>{html.escape(self.footer)}</p>"


def _instances(kind: type) -> list[Any]:
    return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def _paths(namespace: Mapping[str, Any]) -> dict[int, list[str]]:
    """The shortest expressions that lead from the user's variables to each field."""
    found: dict[int, list[str]] = {}
    level, seen = list(namespace.items()), set[int]()
    while level and len(seen) < _BUDGET:
        fresh = [(path, item) for path, item in level if _reach.may_hold(item) and id(item) not in seen]
        level = []
        for path, item in fresh:
            if issubclass(type(item), _core.FieldBase):
                found.setdefault(id(item), []).append(path)
            if id(item) not in seen:
                seen.add(id(item))
                level += _reach.children(path, item)
    return found


def _holder(item: Any, skip: set[int], depth: int = 3) -> str:
    """Names something that refers to an object which no variable leads to."""
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {}) if type(module) is ModuleType else {}
        if key := next((key for key, value in list(names.items()) if value is item), None):
            return f"{name}.{key}"
    holders = gc.get_referrers(item)
    skip = skip | {id(holders), id(item)}
    for holder in (holder for holder in holders if id(holder) not in skip):
        if type(holder) is FrameType:
            if holder.f_globals is not globals():
                return f"a frame of {holder.f_code.co_name}, in {cells.label(holder.f_code.co_filename)}"
        elif type(holder) in (dict, list, tuple, set, CellType):
            if depth and (outer := _holder(holder, skip, depth - 1)):
                return outer
        elif getattr(getattr(holder, "gi_frame", None), "f_globals", None) is not globals():
            return f"a {type(holder).__name__}"
    return ""


def fields(namespace: Mapping[str, Any]) -> Table:
    """The living fields and ndarrays, the largest first."""
    gc.collect()
    paths, living = _paths(namespace), _instances(_core.FieldBase)
    members = {id(member) for field in living for member in getattr(field, "field_dict", {}).values()}
    rows = []
    for field in living:
        parts = [leaf._memory for leaf in field._leaves()] if hasattr(field, "field_dict") else [field._memory]
        memories = [memory for memory in parts if memory]
        if id(field) in members or not memories:
            continue
        names = ", ".join(paths.get(id(field), ())) or f"(held by {_holder(field, {id(living)}) or 'running code'})"
        element = "x".join(map(str, field.element_shape))
        kind = f"{field.dtype}{f'[{element}]' if element else ''}"
        size, cell = sum(size for _, size in memories), field._cell
        rows.append(
            (size, [names, kind, str(field.shape), memories[0][0], _size(size), f"cell {cell}" if cell else ""])
        )
    rows.sort(key=lambda row: (-row[0], row[1]))
    footer = f"{_count(len(rows), 'field')}, {_size(sum(size for size, _ in rows))}"
    return Table(["name", "type", "shape", "device", "size", "made in"], (row for _, row in rows), footer)


def _cause(build: dict[str, Any], inputs: Sequence[str]) -> str:
    """Why a kernel was built. A change is put in the last cell that assigns the name, or else in the launch's."""
    name, cell = build["changed"], build["cell"]
    if name and cell:
        last = re.escape(re.split(r"[\[(]", name)[0].rpartition(".")[2])
        assigns = re.compile(
            rf"\b(def|class)\s+{last}\b|\b{last}(\[.*\])?\s*(,[\w\s,.]*|:[^=\n]*)?(\*\*|//|[-+*/%@&|^])?=(?!=)"
        )
        earlier = range(min(cell, len(inputs) - 1), build["previous_cell"] or 0, -1)
        cell = next((number for number in earlier if assigns.search(inputs[number])), cell)
    cause = f"{name} changed" if name else build["reason"]
    return f"{cause} in cell {cell}" if cell else str(cause)


def _rebuilt(tasks: Sequence[tuple[int, bool, str]]) -> str:
    compiled = [
        f"{'loop' if is_loop else 'code'} at line {line}" for line, is_loop, source in tasks if source == "compiled"
    ]
    cached = [
        f"{count} from {source}"
        for source in ("memory", "disk")
        if (count := [task[2] for task in tasks].count(source))
    ]
    return (", ".join(compiled) or "nothing") + (f" ({', '.join(cached)})" if cached else "")


def kernels(inputs: Sequence[str] = ()) -> Table:
    """The living kernels, and the last time that each was built. `inputs` is the text of each cell."""
    gc.collect()
    rows = []
    for kernel in _instances(_core.Kernel):
        launches, builds, _, build = kernel._history
        code = kernel.__wrapped__.__code__
        last = (
            [_rebuilt(build["tasks"]), _cause(build, inputs), f"{1e3 * build['seconds']:.1f} ms"] if build else [""] * 3
        )
        rows.append(
            [
                kernel.__qualname__.rpartition("<locals>.")[2],
                cells.label(code.co_filename),
                str(launches),
                str(builds),
                *last,
            ]
        )
    heading = ["kernel", "defined in", "launches", "builds", "last compiled", "why", "took"]
    return Table(heading, sorted(rows), _count(len(rows), "kernel"))


def _file(line: str) -> str:
    """The rest of a magic's line as a path, which may have spaces and quotes, and a comment after it."""
    from IPython.core.error import UsageError

    quoted = re.fullmatch(r"""\s*(['"])(.*?)\1\s*(#.*)?""", line)
    path = quoted[2] if quoted else re.split(r"(?:^|\s)#", line)[0].strip()
    if not path:
        raise UsageError("name a file, such as state.npz")
    return os.path.expanduser(path)


def _listing(verb: str, names: Sequence[str]) -> str:
    return f"{verb} {_count(len(names), 'field')}: {', '.join(names[:12])}{', ...' * (len(names) > 12)}"


def load_ipython_extension(shell: Any) -> None:
    def show_fields(line: str) -> Table:
        """Lists the living fields: names, type, shape, device, size, the cell that made each, and what holds it."""
        return fields({name: value for name, value in shell.user_ns.items() if name not in shell.user_ns_hidden})

    def show_kernels(line: str) -> Table:
        """Lists the kernels: their launches, what was last compiled, why, and how long that took."""
        return kernels(shell.history_manager.input_hist_raw)

    def checkpoint(line: str) -> None:
        """`%checkpoint FILE` saves the fields that your variables lead to, and the random state, as an .npz file."""
        from .checkpoint import save

        variables = {name: value for name, value in shell.user_ns.items() if name not in shell.user_ns_hidden}
        print(_listing("Saved", save(_file(line), variables)))

    def restore(line: str) -> None:
        """`%restore FILE` brings back the fields and the random state that `%checkpoint` saved."""
        from .checkpoint import restore

        print(_listing("Restored", restore(_file(line), shell.user_ns)))

    shell.register_magic_function(checkpoint, "line")
    shell.register_magic_function(restore, "line")
    shell.register_magic_function(show_fields, "line", "fields")
    shell.register_magic_function(show_kernels, "line", "kernels")
