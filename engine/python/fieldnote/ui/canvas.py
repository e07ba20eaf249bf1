"""`ti.ui.Canvas`."""

from typing import Any

from .. import _core
from .._arrays import ColorMap, color_table, numbers
from ..windows import drawing
from ..windows.surface import Surface
from .geometry import GREY, shapes
from .scene import Scene


class Canvas:
    """What a window shows. Positions lie in the unit square with y up, and colours are RGB from 0 to 1.

    Radii and widths are fractions of the window's height.
    """

    def __init__(self, surface: Surface) -> None:
        self._surface = surface
        self._background = 0
        self._drawn = False

    def _frame(self) -> _core.Frame:
        self._drawn = True
        return self._surface.frame

    def _draw(self, drawn: _core.Shapes) -> None:
        self._frame().shapes(drawn, self._surface.size[1])

    def set_background_color(self, color: Any) -> None:
        """Sets the colour behind this frame and later ones."""
        self._background = drawing.nearest_hex(color)
        self._frame().set_background(self._background)

    def set_image(self, img: Any) -> None:
        """Stretches a grey, RG, RGB or RGBA image over the window: floats from 0 to 1, or unsigned integers."""
        self._frame().image(numbers(img))

    def contour(self, scalar_field: Any, cmap_name: ColorMap = "plasma", normalize: bool = False) -> None:
        """Fills the window with a scalar field in colour, from 0 to 1 or, with `normalize`, over its own range."""
        self._frame().contour(numbers(scalar_field), color_table(cmap_name), bool(normalize))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        """Draws a disc at each centre."""
        self._draw(shapes(1, centers, None, color, per_vertex_color, radius, per_vertex_radius))

    def lines(
        self, vertices: Any, width: float, indices: Any = None, color: Any = GREY, per_vertex_color: Any = None
    ) -> None:
        """Draws a line for every two vertices, or every two indices."""
        self._draw(shapes(2, vertices, indices, color, per_vertex_color, width / 2))

    def triangles(self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None) -> None:
        """Fills a triangle for every three vertices, or every three indices."""
        self._draw(shapes(3, vertices, indices, color, per_vertex_color))

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """Draws an arrow for every `arrow_spacing`th cell. The longest has the length `scale`."""
        self.lines(drawing.flow_vertices(numbers(vector_field), arrow_spacing, scale, 30), width, color=color)

    def scene(self, scene: Scene) -> None:
        """Draws a scene, and empties it of bodies and point lights."""
        scene._draw(self._frame(), self._surface.size[0] / self._surface.size[1])
