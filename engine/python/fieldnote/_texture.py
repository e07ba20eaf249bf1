"""Textures. Each is an ndarray of texels, filtered in the kernel language, so all back ends give the same picture."""

import enum
import re
from typing import Any

import numpy as np

import fieldnote as ti

from ._interop import readable
from .exceptions import TaichiRuntimeError, TaichiRuntimeTypeError, TaichiTypeError

_NAMES = [
    f"{channels}{bits}{kind}"
    for bits, kinds in {8: ["", "u", "i"], 16: ["", "u", "i", "f"], 32: ["u", "i", "f"]}.items()
    for channels in ["r", "rg", "rgb", "rgba"]
    for kind in kinds
]
Format: Any = enum.Enum("Format", _NAMES, module=__name__)  # type: ignore[misc]
Format.__doc__ = "Channels, bits in each, and `u`, `i` or `f` for their type. With no letter, they hold 0 to 1."


class Texture:
    """A grid of one to three axes, whose texels kernels read and write as vectors of four."""

    #: A loop asks this of whatever it runs over. Every texel is active.
    _activity = None

    def __init__(self, fmt: Any, arr_shape: Any) -> None:
        parts = isinstance(fmt, Format) and re.fullmatch(r"([rgba]+)(\d+)(.?)", fmt.name)
        if not parts:
            raise TaichiTypeError(f"fmt must be a ti.Format, not {fmt!r}")
        channels, bits, kind = parts.groups()
        self._texels = ti.Vector.ndarray(len(channels), getattr(ti, (kind or "u") + bits), arr_shape)
        self.fmt, self.shape, self.num_dims = fmt, self._texels.shape, len(self._texels.shape)
        if not 1 <= self.num_dims <= 3:
            raise TaichiRuntimeError(f"a texture has one to three axes, not shape {self.shape}")
        # Kernels read these two. The second is the stored value that means 1, in a normalised format.
        self._format_name, self._unit = fmt.name, 0 if kind else 2 ** int(bits) - 1
        self._scalar = {"u": ti.u32, "i": ti.i32}.get(kind, ti.f32)
        self._space = (True, False, *((0, extent, 1) for extent in self.shape))

    def from_numpy(self, array: Any) -> None:
        """Copies from a field or an array of the texture's shape, with an axis of channels if there are several.

        Integers are stored as they are. In a normalised format, floats are taken to run from 0 to 1.
        """
        values, channels = readable(array), self._texels.n
        values = values[..., None] if values.shape == self.shape else values
        if values.shape[:-1] != self.shape or values.shape[-1] < channels:
            raise ValueError(f"cannot fill {self!r} from an array of shape {np.shape(array)}")
        if self._unit and values.dtype.kind == "f":
            values = np.floor(np.nan_to_num(values.astype(np.float32)).clip(0, 1) * self._unit + 0.5)
        self._texels.from_numpy(values[..., :channels])

    from_field = from_ndarray = from_numpy

    def to_numpy(self) -> Any:
        """The stored values, with the channels as the last axis."""
        return self._texels.to_numpy()

    def _require_picture(self) -> None:
        if self._format_name != "rgba8" or self.num_dims != 2:
            raise TaichiRuntimeError(f"an image needs a texture of Format.rgba8 with two axes, not {self!r}")

    def from_image(self, image: Any) -> None:
        """Copies from a Pillow image of the same size. Texel (0, 0) is its top right corner, as in Taichi."""
        self._require_picture()
        self.from_numpy(np.rot90(np.asarray(image.convert("RGBA"))))

    def to_image(self) -> Any:
        """A copy as a Pillow image, without alpha."""
        from PIL import Image

        self._require_picture()
        return Image.fromarray(np.rot90(self.to_numpy()[..., :3], -1))

    def __repr__(self) -> str:
        return f"<ti.Texture {self.fmt.name}, shape={self.shape}>"

    def _decoded(self, texel: Any) -> Any:
        stored = ti.cast(texel, self._scalar) / self._unit if self._unit else ti.cast(texel, self._scalar)
        return ti.Vector([stored[at] if at < self._texels.n else int(at == 3) for at in range(4)], self._scalar)

    def _coordinates(self, given: Any) -> Any:
        given = ti.Vector([given]) if not hasattr(given, "n") and not isinstance(given, (list, tuple)) else given
        if len(given) != self.num_dims:
            raise TaichiTypeError("a texture needs one coordinate for each of its axes")
        return ti.Vector([given[axis] for axis in range(self.num_dims)])

    @ti.func
    def load(self, index: Any) -> Any:
        """The texel at an index. Channels that the format lacks are 0, and alpha is 1."""
        return self._decoded(self._texels[self._coordinates(index)])

    @ti.func
    def store(self, index: Any, value: Any) -> None:
        """Writes the channels that the format has."""
        texel = ti.Vector([value[at] for at in ti.static(range(self._texels.n))])
        if ti.static(self._unit):
            self._texels[self._coordinates(index)] = ti.cast(
                ti.min(ti.max(ti.cast(texel, ti.f32), 0), 1) * self._unit + 0.5, self._texels.dtype
            )
        else:
            self._texels[self._coordinates(index)] = ti.cast(texel, self._texels.dtype)

    @ti.func
    def fetch(self, index: Any, lod: Any = 0) -> Any:
        """As `load`, but gives zeros outside the texture. There is one level of detail."""
        at, texel = self._coordinates(index), ti.Vector.zero(self._scalar, 4)
        if ((0 <= at) & (at < ti.Vector(self.shape))).all():
            texel = self.load(at)
        return texel

    @ti.func
    def sample_lod(self, uv: Any, lod: Any = 0) -> Any:
        """Interpolates linearly between the centres of texels. The texture spans 0 to 1, and repeats."""
        size, point = ti.Vector(self.shape, ti.i32), ti.cast(self._coordinates(uv), ti.f32)
        position = (point - ti.floor(point)) * size - 0.5
        share = position - ti.floor(position)
        # The bounds keep a NaN inside the texture.
        low = ti.min(ti.max(ti.floor(position, ti.i32), -1), size - 1)
        below, above = ti.select(low < 0, size - 1, low), ti.select(low + 1 < size, low + 1, 0)
        total = ti.Vector.zero(ti.f32, 4)
        for corner in ti.static(ti.grouped(ti.ndrange(*(2,) * self.num_dims))):
            weights, weight = ti.select(corner, share, 1 - share), ti.f32(1.0)
            for axis in ti.static(range(self.num_dims)):
                weight *= weights[axis]
            total += weight * self.load(ti.select(corner, above, below))
        return total


class TextureType:
    """Annotates a parameter that takes a `ti.Texture` with this many axes."""

    _passing = "template"
    _title, _format_name = "TextureType", ""

    def __init__(self, num_dimensions: int) -> None:
        self.num_dimensions = num_dimensions

    def _receive(self, value: Any, name: str) -> Any:
        if not isinstance(value, Texture):
            raise TaichiRuntimeTypeError("argument `" + name + "` must be a ti.Texture")
        if value.num_dims != self.num_dimensions:
            raise _mismatch(self._title, "dimension", name, self.num_dimensions, value.num_dims)
        if self._format_name and self._format_name != value._format_name:
            raise _mismatch(self._title, "format", name, "Format." + self._format_name, "Format." + value._format_name)
        return value


def _mismatch(title: str, what: str, name: str, wanted: Any, given: Any) -> Exception:
    return TaichiRuntimeTypeError(f"{title} {what} mismatch for argument {name}: expected {wanted}, got {given}")


class RWTextureType(TextureType):
    """Annotates a parameter that takes a `ti.Texture` with this many axes and this format."""

    _title = "RWTextureType"

    def __init__(self, num_dimensions: int, lod: int = 0, fmt: Any = None) -> None:
        if not isinstance(fmt, Format) or lod != 0:
            raise TaichiTypeError("rw_texture needs a ti.Format as its fmt, and a texture has only lod=0")
        super().__init__(num_dimensions)
        self._format_name = fmt.name
