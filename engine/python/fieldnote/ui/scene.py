"""`ti.ui.Scene`."""

import copy
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._arrays import numbers, triple
from .camera import Camera
from .geometry import GREY, part, shapes


def _parts(
    indices: Any, vertex_offset: int, vertex_count: int | None, index_offset: int, index_count: int | None
) -> Any:
    """With indices, `vertex_offset` is added to each, and they alone decide how much is drawn."""
    return {
        "vertex_part": part(vertex_offset, vertex_count if indices is None else None),
        "index_part": part(index_offset, index_count),
    }


class Scene:
    """Bodies and lights in three dimensions. Add them for each frame, then pass the scene to `Canvas.scene`.

    Offsets and counts draw a part of the vertices, indices or instances.
    """

    def __init__(self) -> None:
        self._camera = Camera()
        self._ambient = (0.0, 0.0, 0.0)
        self._lights: list[tuple[Sequence[float], Sequence[float]]] = []
        self._bodies: list[_core.Body] = []

    def set_camera(self, camera: Camera) -> None:
        """Looks through `camera` as it is now."""
        self._camera = copy.copy(camera)

    def ambient_light(self, color: Any) -> None:
        """Sets the light that reaches every surface."""
        self._ambient = triple(color)

    def point_light(self, pos: Any, color: Any) -> None:
        """Adds a light for this frame."""
        self._lights.append((triple(pos), triple(color)))

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Adds a sphere at each centre."""
        chosen = part(index_offset, index_count)
        self._bodies.append(
            _core.Body(shapes(1, centers, None, color, per_vertex_color, radius, per_vertex_radius, chosen))
        )

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Adds an unlit line of `width` pixels for every two vertices, or every two indices."""
        parts = _parts(indices, vertex_offset, vertex_count, index_offset, index_count)
        self._bodies.append(_core.Body(shapes(2, vertices, indices, color, per_vertex_color, width / 2, **parts)))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Adds a triangle for every three vertices, or every three indices. `two_sided` lights their backs too."""
        parts = (vertex_offset, vertex_count, index_offset, index_count)
        self.mesh_instance(
            vertices, indices, normals, color, per_vertex_color, two_sided, None, 0, None, *parts, show_wireframe
        )

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Adds a mesh once for each 4 x 4 matrix in `transforms`."""
        parts = _parts(indices, vertex_offset, vertex_count, index_offset, index_count)
        triangles = shapes(3, vertices, indices, color, per_vertex_color, **parts)
        normals = None if normals is None else numbers(normals)[parts["vertex_part"]]
        transforms = None if transforms is None else numbers(transforms)[part(instance_offset, instance_count)]
        self._bodies.append(_core.Body(triangles, normals, transforms, bool(two_sided), bool(show_wireframe)))

    def _draw(self, frame: _core.Frame, aspect: float) -> None:
        bodies, lights, self._bodies, self._lights = self._bodies, self._lights, [], []
        view, projection = self._camera.get_view_matrix(), self._camera.get_projection_matrix(aspect)
        frame.scene(bodies, view.tolist(), projection.tolist(), self._ambient, lights)
