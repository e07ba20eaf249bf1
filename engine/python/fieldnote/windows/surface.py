"""A window's frames and its life: when it counts as running, and what ends a loop that nobody watches."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, cells
from ..cells import running_shell
from .input import EXIT, PRESS, Event, Input
from .output import Control, Output

#: With nobody watching and no limit set, a loop that waits to be closed is taken to be endless after this many frames.
UNATTENDED_FRAMES = 1000


def _frame_limit() -> int | None:
    text = os.environ.get("FIELDNOTE_FRAMES", "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"FIELDNOTE_FRAMES must be a number of frames, or 0 for no limit, got {text!r}")
    return int(text) if text else None


def _attended_kernel() -> Any:
    """The kernel, if somebody is at the notebook and their input can reach a running cell."""
    kernel = getattr(running_shell(), "kernel", None)
    return kernel if getattr(kernel, "attended", False) else None


class Surface:
    def __init__(self, title: str, size: Any, visible: bool, fps_limit: float | None) -> None:
        sides: list[Any] = [size, size] if np.isscalar(size) else [size[k] for k in range(len(size))]
        if len(sides) != 2 or not all(side >= 1 for side in sides):
            raise ValueError(f"res must be a positive width and height, got {size!r}")
        self.title = str(title)
        self.size = (int(sides[0]), int(sides[1]))
        self.visible = visible
        self.fps_limit = fps_limit
        self.input = Input()
        self.frame = _core.Frame(self.size, 0)
        self.count = 0
        self.open = True
        self._limit = _frame_limit()
        self._stopped = False
        #: Whether the program saw `running` turn false after the stop button.
        self._told = False
        #: Whether a frame was shown after the stop button. A loop that did not notice by then never will.
        self._overdue = False
        self._output: Output | None = None
        self._due = 0.0

    @property
    def _spent(self) -> bool:
        return bool(self._limit and self.count >= self._limit)

    def poll(self) -> None:
        if self._output and (kernel := _attended_kernel()):
            kernel.poll_comms()

    def is_running(self) -> bool:
        self.poll()
        self.expect_closing()
        self._told = self._stopped
        return self.open and not self._spent

    @property
    def _is_abandoned(self) -> bool:
        return self._limit is None and self.count >= UNATTENDED_FRAMES and not _attended_kernel()

    def expect_closing(self) -> None:
        """The program is waiting for the window to be closed. Fails if that can never happen."""
        if self.open and self._is_abandoned:
            raise RuntimeError(
                f"the window {self.title!r} has shown {self.count:,} frames and nobody is there to close it; "
                "set FIELDNOTE_FRAMES=N to close windows after N frames, or FIELDNOTE_FRAMES=0 to let them run"
            )

    def next_event(self) -> Event | None:
        if not self.input.events:
            self.poll()
        return self.input.events.popleft() if self.input.events else None

    def wait_for_event(self) -> Event:
        while not (event := self.next_event()):
            if not (self._output and _attended_kernel()):
                raise RuntimeError(f"cannot wait for an event: nobody is watching the window {self.title!r}")
            self._output.go_live()
            time.sleep(0.01)
        return event

    def present(self, background: int, controls: list[Control]) -> None:
        """Shows the frame and begins the next."""
        if self._spent or (self._overdue and not self._told):
            raise cells.Finished
        if self.count % UNATTENDED_FRAMES == 0 and self._is_abandoned:
            from .endless import waits_for_viewer

            if waits_for_viewer():
                self.expect_closing()
        self._overdue = self._stopped
        frame, self.frame = self.frame, _core.Frame(self.size, background)
        self.count += 1
        if self._spent:
            self.input.events.append(Event(PRESS, EXIT))
        if not (self.visible and (shell := running_shell())):
            return
        if not (self._output and self._output.is_current()):
            self.finish()
            self._output = Output(shell, self.title, self.size, self._receive, self._output_ended)
        attended = _attended_kernel() is not None
        self._output.show(frame, controls, live=attended)
        if attended:
            self._pace()
            self.input.next_frame()
            self.poll()

    def _pace(self) -> None:
        if self.fps_limit:
            now = time.monotonic()
            self._due = max(self._due + 1 / self.fps_limit, now)
            if self._due > now:
                time.sleep(self._due - now)

    def finish(self) -> None:
        """Leaves the last frame in the notebook as a still."""
        if self._output:
            self._output.finish()

    def _output_ended(self) -> None:
        # The stop button ends one run, so running the cell again carries on in the same window.
        self.open |= self._stopped
        self._output, self._stopped, self._told, self._overdue = None, False, False, False
        self.input.release_all()

    def _receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "stop":
            self.open, self._stopped = False, True
            self.input.events.append(Event(PRESS, EXIT))
        else:
            self.input.receive(message)


def save(frame: _core.Frame, file: str | os.PathLike[str]) -> None:
    Path(file).write_bytes(frame.encode(Path(file).suffix[1:]))
