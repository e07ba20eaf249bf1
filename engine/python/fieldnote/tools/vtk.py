"""Scalar fields as VTK files, for ParaView."""

import base64
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from .._arrays import Array, numbers


def _add_array(parent: ElementTree.Element, name: str, values: Array) -> None:
    kind = {"i": "Int", "u": "UInt", "b": "UInt", "f": "Float"}[values.dtype.kind]
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes(order="F")
    array = ElementTree.SubElement(parent, "DataArray", Name=name, type=f"{kind}{8 * values.itemsize}", format="binary")
    array.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Saves a scalar field with two or three axes as `filename`.vtr, a grid with one unit cell for each element."""
    values = numbers(scalar_field)
    if values.ndim not in (2, 3) or len(getattr(scalar_field, "element_shape", ())):
        raise ValueError(f"write_vtk takes a scalar field with 2 or 3 axes, got shape {values.shape}")
    path = Path(os.fspath(filename).removesuffix(".vtr") + ".vtr")
    cells = (*values.shape, 0)[:3]
    extent = " ".join(f"0 {count}" for count in cells)
    root = ElementTree.Element(
        "VTKFile", type="RectilinearGrid", version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    piece = ElementTree.SubElement(
        ElementTree.SubElement(root, "RectilinearGrid", WholeExtent=extent), "Piece", Extent=extent
    )
    _add_array(ElementTree.SubElement(piece, "CellData", Scalars=path.stem), path.stem, values)
    coordinates = ElementTree.SubElement(piece, "Coordinates")
    for name, count in zip("xyz", cells, strict=True):
        _add_array(coordinates, name, np.arange(count + 1.0))
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
