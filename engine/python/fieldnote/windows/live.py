"""Streams a window's frames to the browser, and brings its input back."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from .. import _core
from .output import Control

_FRAMES_PER_SECOND = 32
#: Frames sent and not yet drawn. More would only add delay between the simulation and what the viewer sees.
_MOST_IN_FLIGHT = 6
#: Each answer costs the simulation's thread a little, and one for this many frames keeps them coming.
_ANSWER_EVERY = 4


class _Widget(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("view.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("view.css").read_text(encoding="utf-8")
    title = traitlets.Unicode().tag(sync=True)
    size = traitlets.List(traitlets.Int()).tag(sync=True)


class LiveView:
    """A thread renders and sends the newest frame whenever the browser is ready for one. The others are dropped."""

    def __init__(self, title: str, size: tuple[int, int], on_message: Callable[[dict[str, Any]], None]) -> None:
        self._on_message = on_message
        self._widget = _Widget(title=title, size=list(size))
        self._widget.on_msg(self._receive)
        self._changed = threading.Condition()
        self._newest: tuple[int, _core.Frame, list[Control]] | None = None
        self._offered = self._last_sent = self._sent = 0
        #: The number of the last message that the browser drew. None until a view is there.
        self._drawn: int | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._stream, name="fieldnote window", daemon=True)
        self._thread.start()

    def mimebundle(self) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self._widget.model_id}
        return {"application/vnd.jupyter.widget-view+json": view}

    def offer(self, frame: _core.Frame, controls: list[Control]) -> None:
        with self._changed:
            self._offered += 1
            self._newest = (self._offered, frame, controls)
            if self._can_send():
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        self._widget.layout.close()
        self._widget.close()

    def _receive(self, widget: object, message: dict[str, Any], buffers: object) -> None:
        if message["type"] not in ("ready", "drawn"):
            self._on_message(message)
            return
        with self._changed:
            if message["type"] == "ready":
                # A new view, as after a reload, has missed what was sent.
                self._drawn, self._last_sent = self._sent, 0
            else:
                self._drawn = max(self._drawn or 0, message["serial"])
            self._changed.notify()

    def _can_send(self) -> bool:
        return (
            self._offered > self._last_sent and self._drawn is not None and self._sent - self._drawn < _MOST_IN_FLIGHT
        )

    def _stream(self) -> None:
        due = time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._can_send())
                if self._closed or not self._newest:
                    return
                number, frame, controls = self._newest
                self._last_sent = number
                self._sent += 1
            content = {"serial": self._sent, "frame": number, "controls": controls}
            self._widget.send(content | {"answer": self._sent % _ANSWER_EVERY == 0}, [frame.preview()])
            now = time.monotonic()
            due = max(due + 1 / _FRAMES_PER_SECOND, now)
            time.sleep(due - now)
