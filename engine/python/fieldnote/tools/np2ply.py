"""Points and meshes as PLY files."""

import os
import warnings
from typing import Any

import numpy as np

from .._arrays import Array, numbers

FileName = str | os.PathLike[str]

_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "<i2",
    "ushort": "<u2",
    "int": "<i4",
    "uint": "<u4",
    "float": "<f4",
    "double": "<f8",
}
# Enough digits to read each value back exactly.
_FORMATS = {"float": "%.9g", "double": "%.17g"}


class _Table:
    """The properties of the vertices or of the faces."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count
        self.columns: dict[str, tuple[str, Array]] = {}

    def add(self, key: str, data_type: str, data: Any) -> None:
        values = numbers(data)
        if data_type not in _TYPES:
            # Taichi goes on without the channel, and programs rely on that.
            warnings.warn(f"skipping {key!r}: its type {data_type!r} is none of {', '.join(_TYPES)}", stacklevel=3)
            return
        if key.split() != [key]:
            raise ValueError(f"a channel's name must be one word, got {key!r}")
        if not self.count or (values.size % self.count if values.ndim > 1 else values.size != self.count):
            raise ValueError(f"channel {key!r} has shape {values.shape}, but the {self.name} count is {self.count}")
        for number, column in enumerate(values.reshape(self.count, -1).T, 1):
            self.columns[f"{key}_{number}" if values.ndim > 1 else key] = (data_type, column.astype(_TYPES[data_type]))

    def properties(self) -> list[str]:
        return [f"property {data_type} {key}" for key, (data_type, _) in self.columns.items()]


class PLYWriter:
    """Collects channels for `num_vertices` vertices and `num_faces` faces of type "tri" or "quad", and saves them.

    A channel with several values for each item is saved as `key_1`, `key_2` and so on. Adding a channel again
    replaces it.
    """

    def __init__(
        self, num_vertices: int, num_faces: int = 0, face_type: str = "tri", comment: str = "created by PLYWriter"
    ) -> None:
        if num_vertices < 1 or num_faces < 0:
            raise ValueError(f"cannot write {num_vertices} vertices and {num_faces} faces")
        if face_type not in ("tri", "quad"):
            raise ValueError(f'face_type must be "tri" or "quad", got {face_type!r}')
        self.num_vertices, self.num_faces, self.face_type, self.comment = num_vertices, num_faces, face_type, comment
        self._vertices, self._faces = _Table("vertex", num_vertices), _Table("face", num_faces)
        self._corners = 3 if face_type == "tri" else 4
        self._indices: Array | None = None

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        """Adds a value or a row for each vertex. The type is one of PLY's, such as "float", "int" or "uchar"."""
        self._vertices.add(key, data_type, data)

    def _add_floats(self, **channels: Any) -> None:
        for key, data in channels.items():
            self.add_vertex_channel(key, "float", data)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        """Adds the positions, which every file needs."""
        self._add_floats(x=x, y=y, z=z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        """Adds the channels nx, ny and nz."""
        self._add_floats(nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        """Adds the channels vx, vy and vz."""
        self._add_floats(vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        """Adds the channels red, green and blue."""
        self._add_floats(red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        """Adds the channel Alpha."""
        self._add_floats(Alpha=alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        """Adds the channels red, green, blue and Alpha."""
        self._add_floats(red=r, green=g, blue=b, Alpha=a)

    def add_vertex_id(self) -> None:
        """Adds the channel id, which numbers the vertices."""
        self.add_vertex_channel("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        """Adds the integer channel piece."""
        self.add_vertex_channel("piece", "int", piece)

    def add_faces(self, indices: Any) -> None:
        """Sets the vertex at each corner of each face."""
        corners = numbers(indices)
        if corners.size != self.num_faces * self._corners:
            raise ValueError(
                f"{self.num_faces} faces need {self.num_faces * self._corners} indices, got {corners.size}"
            )
        if (outside := corners[(corners < 0) | (corners >= self.num_vertices)]).size:
            raise IndexError(f"index {outside[0]} is outside the {self.num_vertices} vertices")
        self._indices = corners.reshape(-1, self._corners).astype(_TYPES["int"])

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        """As `add_vertex_channel`, for the faces."""
        self._faces.add(key, data_type, data)

    def add_face_id(self) -> None:
        """Adds the channel id, which numbers the faces."""
        self.add_face_channel("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        """Adds the integer channel piece to the faces."""
        self.add_face_channel("piece", "int", piece)

    def export(self, path: FileName) -> None:
        """Saves a binary file."""
        self._write(path, binary=True)

    def export_ascii(self, path: FileName) -> None:
        """Saves a text file."""
        self._write(path, binary=False)

    def export_frame(self, series_num: int, path: FileName) -> None:
        """Saves a binary file of a series: "a.ply" becomes "a_000007.ply"."""
        self.export(_numbered(path, series_num))

    def export_frame_ascii(self, series_num: int, path: FileName) -> None:
        """Saves a text file of a series."""
        self.export_ascii(_numbered(path, series_num))

    def _write(self, path: FileName, binary: bool) -> None:
        if not self._vertices.columns.keys() >= {"x", "y", "z"}:
            raise ValueError("the vertices have no positions; call add_vertex_pos first")
        header = ["ply", f"format {'binary_little_endian' if binary else 'ascii'} 1.0"]
        header += [f"comment {line}" for line in self.comment.splitlines()]
        header += [f"element vertex {self.num_vertices}", *self._vertices.properties()]
        tables = [list(self._vertices.columns.values())]
        if self.num_faces:
            if self._indices is None:
                raise ValueError("the faces have no corners; call add_faces first")
            header += [
                f"element face {self.num_faces}",
                "property list uchar int vertex_indices",
                *self._faces.properties(),
            ]
            counts = np.full(self.num_faces, self._corners, np.uint8)
            tables.append(
                [("uchar", counts), *[("int", corner) for corner in self._indices.T], *self._faces.columns.values()]
            )
        with open(path, "wb") as file:
            file.write("\n".join([*header, "end_header\n"]).encode())
            for table in tables:
                records = np.rec.fromarrays([column for _, column in table])
                if binary:
                    file.write(records.tobytes())
                else:
                    line = " ".join(_FORMATS.get(data_type, "%d") for data_type, _ in table) + "\n"
                    file.writelines((line % record).encode() for record in records.tolist())


def _numbered(path: FileName, number: int) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{number:06}.ply"
