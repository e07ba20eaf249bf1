"""Saves the fields that variables lead to, and the random state, in an .npz file, and brings them back.

docs/checkpoints.md describes the format.
"""

import contextlib
import json
import os
import random
import secrets
import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from . import _core, _derivatives, _fields, _reach, _tree_fields
from ._fields import Ndarray, StructField, _Component
from ._texture import Texture
from .exceptions import CheckpointError, TaichiRuntimeError

VERSION = 1
_MANIFEST = "fieldnote.manifest"
_MAX_MANIFEST_BYTES = 64 << 20
# What reading a file that is not a whole checkpoint can raise.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, tokenize.TokenError, AttributeError, EOFError, LookupError, OSError, OverflowError,
    RuntimeError, SyntaxError, TypeError, ValueError,
)  # fmt: skip

Path = str | os.PathLike[str]


def _named(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Each field and ndarray with memory of its own, under each expression that leads to it, the shortest first."""
    found, seen, level = {}, set(), list(namespace.items())
    while level:
        present, level = level, []
        for path, item in present:
            kind = type(item)
            if issubclass(kind, StructField):
                level += [(f"{path}.{key}", member) for key, member in item.field_dict.items()]
            elif issubclass(kind, _Component):
                level.append((f"the whole of {path}", item._whole))
            elif issubclass(kind, _core.FieldBase | Texture):
                item = item._texels if kind is Texture else item
                if item._is_placed:
                    found[path] = item
                    level += [(f"{path}.{key}", vars(item).get(key)) for key in ("grad", "dual")]
            elif _reach.may_hold(item) and id(item) not in seen:
                seen.add(id(item))
                # The scratch fields of a window or a solver are no part of the simulation.
                if issubclass(kind, (_core.Function, *_reach.METHODS)) or not str(kind.__module__).startswith(
                    "fieldnote."
                ):
                    level += _reach.children(path, item)
    return found


def _nodes(field: Any) -> list[Any]:
    """The sparse nodes above a field, from the root down."""
    return [node for node in field._node._path() if node._is_sparse][::-1] if field._tree else []


def _describe(field: Any) -> dict[str, Any]:
    return {
        "kind": "ndarray" if isinstance(field, Ndarray) else "field in a tree" if field._tree else "field",
        "nodes": [[node._kind, list(node.shape)] for node in _nodes(field)],
        "dtype": str(field.dtype),
        "shape": list(field.shape),
        "element_shape": list(field.element_shape),
        "offset": list(field._least if field._tree else field._offset),
    }


def _arrays(name: str, field: Any) -> Iterator[tuple[str, Any]]:
    """What the file holds of one field."""
    if not _nodes(field):
        yield name, np.asarray(field)
        return
    yield from zip([f"{name}:cells", name], field._listed())
    yield from ((f"{name}:node{level}", node._activity._listed()[0]) for level, node in enumerate(_nodes(field)))


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the path's place in one step, once it is wholly on the disk."""
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".checkpoint-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def _write(archive: zipfile.ZipFile, key: str, array: Any) -> None:
    with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
        npy.write_array(member, array, allow_pickle=False)


def save(path: Path, namespace: Mapping[str, Any]) -> list[str]:
    """Saves the fields that these variables lead to, and the random state. Returns the name of each field."""
    entries: dict[int, tuple[Any, list[str]]] = {}
    for name, field in _named(namespace).items():
        entries.setdefault(id(field), (field, []))[1].append(name)
    if not entries:
        raise CheckpointError("there is no field to save")
    _core.sync()
    manifest = {
        "version": VERSION,
        "fields": [{"names": names, **_describe(field)} for field, names in entries.values()],
        "random": {"kernels": _core.random_state(), "python": random.getstate(), "numpy": np.random.get_state(False)},
    }
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(manifest, default=np.ndarray.tolist)
        _write(archive, _MANIFEST, np.array(text.encode()))
        for field, names in entries.values():
            for key, array in _arrays(names[0], field):
                _write(archive, key, array)
    return [names[0] for _, names in entries.values()]


def _read(archive: zipfile.ZipFile, key: str, expected: tuple[Any, Any] | None = None) -> Any:
    """One array. Its header is checked first, so that a wrong size allocates nothing.

    `expected` is its shape and type. A first extent of -1 stands for any that the file has room for.
    """
    with archive.open(f"{key}.npy") as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        is_manifest = shape == () and dtype.kind == "S" and dtype.itemsize <= _MAX_MANIFEST_BYTES
        if expected and expected[0][:1] == (-1,) and shape[0] <= archive.getinfo(f"{key}.npy").compress_size:
            expected = (shape[0], *expected[0][1:]), expected[1]
        if not ((shape, dtype) == expected if expected else is_manifest):
            raise ValueError(f"`{key}` holds {dtype} of shape {shape}")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
        # The checksum is compared at the member's end.
        if member.read(1):
            raise ValueError(f"`{key}` is too long")
        return array


def _read_cells(archive: zipfile.ZipFile, key: str, shape: Any, least: Any) -> Any:
    cells = _read(archive, key, ((-1, len(shape)), np.dtype(np.int32)))
    if not ((least <= cells) & (cells < np.add(least, shape))).all():
        raise ValueError(f"`{key}` names cells outside the field")
    return cells


def _read_field(archive: zipfile.ZipFile, name: str, field: Any) -> tuple[Any, Any, list[Any]]:
    """The values, and for a sparse field their cells and the active cells of each node."""
    dtype, nodes = np.dtype(field.dtype.numpy_name), _nodes(field)
    if not nodes:
        return _read(archive, name, (field.shape + field.element_shape, dtype)), None, []
    cells = _read_cells(archive, f"{name}:cells", field.shape, field._least)
    active = [_read_cells(archive, f"{name}:node{level}", node.shape, 0) for level, node in enumerate(nodes)]
    return _read(archive, name, ((len(cells), *field.element_shape), dtype)), cells, active


def _fill(contents: list[tuple[Any, tuple[Any, Any, list[Any]]]]) -> None:
    for top in {node for field, _ in contents for node in _nodes(field)[:1]}:
        _tree_fields.deactivate_under(top)
    # A float that shares an exponent is rounded against the old values beside it.
    for field in (field for field, _ in contents if field._tree and not _nodes(field)):
        field.fill(0)
    for field, (values, cells, active) in contents:
        for node, listed in zip(_nodes(field), active):
            _tree_fields._activate_listed(node._activity, listed)
        if cells is None:
            field.from_numpy(values)
        else:
            _tree_fields._write_listed(field, cells, values)


def _create(entry: dict[str, Any]) -> Any:
    dtype = _core.DataType.resolve(getattr(_core, entry["dtype"], None))
    element = _core.MatrixType(dtype, entry["element_shape"]) if entry["element_shape"] else dtype
    if entry["kind"] == "ndarray":
        return _fields.ndarray(element, entry["shape"])
    return _fields.field(element, entry["shape"], offset=entry["offset"])


def _match(entries: list[dict[str, Any]], namespace: Mapping[str, Any]) -> tuple[list[list[Any]], dict[str, Any]]:
    """The fields that each entry goes to, and the new variables for entries that have none."""
    living, targets, created = _named(namespace), [], dict[str, Any]()
    owners, saved = dict[int, str](), {name for entry in entries for name in entry["names"]}
    for entry in entries:
        first = entry["names"][0]
        found = {name: living[name] for name in entry["names"] if name in living}
        variables = [name for name in entry["names"] if name.isidentifier()]
        if taken := next((name for name in variables if name in namespace and name not in found), None):
            raise CheckpointError(f"`{taken}` is saved as a field, but is now something else, or is not placed")
        if not found:
            if not variables or entry["kind"] == "field in a tree":
                raise CheckpointError(f"`{first}` does not exist: run the cell that makes it, then restore")
            found = dict.fromkeys(variables, _create(entry))
            created |= found
            made = found[variables[0]]
            for kind in ("grad", "dual"):
                if (name := f"{variables[0]}.{kind}") in saved:
                    living[name] = _derivatives.link(made, kind, made._sibling())
        for name, field in found.items():
            for key, now in _describe(field).items():
                if entry[key] != now:
                    raise CheckpointError(f"`{name}` was saved with {key} {entry[key]}, but now has {now}")
            if owners.setdefault(id(field), first) != first:
                raise CheckpointError(f"`{owners[id(field)]}` and `{name}` were saved apart, but are now one field")
            # A field that cannot be allocated, or has been freed, must fail before any other is written.
            field._allocate()
        targets.append(list({id(field): field for field in found.values()}.values()))
    for field in (field for fields in targets for field in fields if _nodes(field)):
        neighbours = (other for other in _tree_fields._sharers[field._tree] if _nodes(other)[:1] == _nodes(field)[:1])
        if any(id(other) not in owners for other in neighbours):
            raise CheckpointError(f"`{owners[id(field)]}` shares a sparse node with a field that the file lacks")
    return targets, created


def _random_states(saved: dict[str, Any]) -> tuple[tuple[int, int], Any, Any]:
    """The saved states, each tried on a generator of its own."""
    (seed, position), (version, words, spare) = np.array(saved["kernels"], np.uint64).tolist(), saved["python"]
    random.Random().setstate((version, tuple(words), spare))
    generator = getattr(np.random, np.random.get_state(False)["bit_generator"])  # type: ignore[call-overload]
    np.random.RandomState(generator()).set_state(saved["numpy"])
    return (seed, position), (version, tuple(words), spare), saved["numpy"]


def restore(path: Path, namespace: MutableMapping[str, Any]) -> list[str]:
    """Gives the fields of these variables their saved values, and restores the random state. Returns their names.

    A saved variable that does not exist is made. If the file is damaged or does not fit, nothing changes.
    """
    _core.sync()
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = json.loads(_read(archive, _MANIFEST).item())
            if manifest["version"] != VERSION:
                raise CheckpointError(f"it has format {manifest['version']}, and this fieldnote reads format {VERSION}")
            names = [entry["names"][0] for entry in manifest["fields"]]
            kernels, python, numpy = _random_states(manifest["random"])
            targets, created = _match(manifest["fields"], namespace)
            arrays = [_read_field(archive, name, fields[0]) for name, fields in zip(names, targets)]
        except CheckpointError as error:
            raise CheckpointError(f"cannot restore {os.fspath(path)}: {error}") from None
        except TaichiRuntimeError:
            raise
        except _DAMAGE as error:
            raise CheckpointError(f"{os.fspath(path)} is damaged, or is no checkpoint ({error})") from None
    _fill([(field, saved) for fields, saved in zip(targets, arrays) for field in fields])
    namespace.update(created)
    _core.set_random_state(kernels)
    random.setstate(python)
    np.random.set_state(numpy)
    return names
