"""A window's place in the notebook: a still, then a live view while frames keep coming, then a still again."""

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core, cells

if TYPE_CHECKING:
    from .live import LiveView

#: A slider, button, checkbox, colour or line of text, as view.js takes it.
Control = dict[str, Any]


def _request(shell: Any) -> object:
    return getattr(shell, "parent_header", {}).get("header", {}).get("msg_id")


class Output:
    """One output of one cell, updated in place."""

    def __init__(
        self,
        shell: Any,
        title: str,
        size: tuple[int, int],
        on_message: Callable[[dict[str, Any]], None],
        on_end: Callable[[], None],
    ) -> None:
        self._shell, self._title, self._size = shell, title, size
        self._on_message, self._on_end = on_message, on_end
        self._request = _request(shell)
        self._id = uuid.uuid4().hex
        self._frame: _core.Frame | None = None
        self._controls: list[Control] = []
        self._count = 0
        self._view: LiveView | None = None
        cells.had_window = True
        shell.events.register("post_run_cell", self.finish)

    def is_current(self) -> bool:
        """False in a later callback of a widget, whose output goes elsewhere."""
        return self._request == _request(self._shell)

    def show(self, frame: _core.Frame, controls: list[Control], live: bool) -> None:
        self._frame, self._controls = frame, controls
        self._count += 1
        if self._view:
            self._view.offer(frame, controls)
        elif self._count == 1:
            self._publish(update=False)
        elif live:
            self.go_live()

    def go_live(self) -> None:
        if self._frame and not self._view:
            from .live import LiveView  # ipywidgets takes a while to import, and a single frame does not need it.

            self._view = LiveView(self._title, self._size, self._on_message)
            self._view.offer(self._frame, self._controls)
            self._publish(update=True, extra=self._view.mimebundle())

    def finish(self, result: object = None) -> None:
        self._shell.events.unregister("post_run_cell", self.finish)
        self._on_end()
        if self._count > 1 or self._view:
            self._publish(update=True)
        if self._view:
            self._view.close()

    def _publish(self, update: bool, extra: dict[str, Any] | None = None) -> None:
        assert self._frame
        text = f"{self._title}, {self._size[0]} × {self._size[1]}, frame {self._count}"
        bundle = {"image/png": self._frame.encode("png"), "text/plain": text, **(extra or {})}
        self._shell.display_pub.publish(bundle, transient={"display_id": self._id}, update=update)
