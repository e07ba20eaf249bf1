"""`ti.ui.Camera`."""

import enum
import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

import fieldnote

from .._arrays import Array

if TYPE_CHECKING:
    from .window import Window

_STEEPEST = 0.495 * math.pi


class ProjectionMode(enum.IntEnum):
    """What `Camera.projection_mode` takes."""

    Perspective = 0
    Orthogonal = 1


def _unit(vector: Array) -> Array:
    return vector / (math.hypot(*vector) or 1)


class Camera:
    """A point of view. It starts at the origin, looking along z with y up."""

    def __init__(self) -> None:
        self._position, self._target, self._up = np.zeros(3), np.array([0.0, 0, 1]), np.array([0.0, 1, 0])
        self._mode = ProjectionMode.Perspective
        self._fov, self._near, self._far = 45.0, 0.1, 1000.0
        self._left, self._right, self._top, self._bottom = -1.0, 1.0, -1.0, 1.0
        self._last_look: tuple[float, tuple[float, float]] | None = None

    def position(self, x: float, y: float, z: float) -> None:
        """Moves the camera."""
        self._position = np.array([x, y, z], float)

    def lookat(self, x: float, y: float, z: float) -> None:
        """Turns the camera towards a point."""
        self._target = np.array([x, y, z], float)

    def up(self, x: float, y: float, z: float) -> None:
        """Sets the direction that is up on the screen."""
        self._up = np.array([x, y, z], float)

    @property
    def curr_position(self) -> Any:
        """Where the camera is."""
        return fieldnote.Vector(self._position.tolist())

    @property
    def curr_lookat(self) -> Any:
        """The point that the camera looks at."""
        return fieldnote.Vector(self._target.tolist())

    @property
    def curr_up(self) -> Any:
        """The direction that is up on the screen."""
        return fieldnote.Vector(self._up.tolist())

    def projection_mode(self, mode: int) -> None:
        """Chooses a perspective or an orthogonal view."""
        self._mode = ProjectionMode(mode)

    def fov(self, fov: float) -> None:
        """Sets the vertical angle of a perspective view, in degrees."""
        self._fov = fov

    def left(self, left: float) -> None:
        """Sets the x at the window's left edge in an orthogonal view."""
        self._left = left

    def right(self, right: float) -> None:
        """Sets the x at the window's right edge in an orthogonal view."""
        self._right = right

    def top(self, top: float) -> None:
        """Sets the y at the window's lower edge in an orthogonal view. The name is Taichi's."""
        self._top = top

    def bottom(self, bottom: float) -> None:
        """Sets the y at the window's upper edge in an orthogonal view. The name is Taichi's."""
        self._bottom = bottom

    def z_near(self, z_near: float) -> None:
        """Sets the distance below which nothing is seen."""
        self._near = z_near

    def z_far(self, z_far: float) -> None:
        """Sets the distance beyond which nothing is seen."""
        self._far = z_far

    def get_view_matrix(self) -> Array:
        """Takes a row vector in the world to the camera's space, where it looks along -z."""
        back = _unit(self._position - self._target)
        right = _unit(np.cross(self._up, back))
        matrix = np.eye(4, dtype=np.float32)
        matrix[:3, :3] = np.transpose([right, np.cross(back, right), back])
        matrix[3, :3] = -self._position @ matrix[:3, :3]
        return matrix

    def get_projection_matrix(self, aspect: float) -> Array:
        """Takes a row vector in the camera's space to clip space, with depth 1 at the near plane and 0 at the far."""
        near, far = self._near, self._far
        if self._mode == ProjectionMode.Perspective:
            zoom = 1 / math.tan(math.radians(self._fov) / 2)
            matrix = np.diag([zoom / aspect, zoom, near / (far - near), 0])
            matrix[2, 3], matrix[3, 2] = -1, near * far / (far - near)
        else:
            width, height = self._right - self._left, self._bottom - self._top
            matrix = np.diag([2 / width, 2 / height, 1 / (far - near), 1])
            matrix[3, :3] = (
                -(self._right + self._left) / width,
                -(self._bottom + self._top) / height,
                far / (far - near),
            )
        return matrix.astype(np.float32)

    def track_user_inputs(
        self,
        window: "Window",
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """Moves with W, A, S and D, rises with E and sinks with Q, and turns with the mouse while `hold_key` is down.

        `movement_speed` is a distance in a sixtieth of a second, and the others are radians across the window.
        """
        now, cursor = time.monotonic(), window.get_cursor_pos()
        (then, before), self._last_look = self._last_look or (now, cursor), (now, cursor)
        ahead = _unit(self._target - self._position)
        for forth, back, direction in [("w", "s", ahead), ("a", "d", np.cross(self._up, ahead)), ("e", "q", self._up)]:
            push = window.is_pressed(forth) - window.is_pressed(back)
            self._position = self._position + push * movement_speed * 60 * (now - then) * direction
        # The cursor is at the origin until it first enters the window, which is not a movement.
        if before not in (cursor, (0, 0)) and (hold_key is None or window.is_pressed(hold_key)):
            up = _unit(self._up)
            level = _unit(ahead - (ahead @ up) * up)
            yaw = (cursor[0] - before[0]) * yaw_speed
            pitch = math.asin(np.clip(ahead @ up, -1, 1)) + (cursor[1] - before[1]) * pitch_speed
            pitch = min(_STEEPEST, max(-_STEEPEST, pitch))
            ahead = (
                math.cos(pitch) * (math.cos(yaw) * level + math.sin(yaw) * np.cross(level, up)) + math.sin(pitch) * up
            )
        self._target = self._position + ahead
