"""What the viewer does to a window."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

PRESS, RELEASE, MOTION = "Press", "Release", "Move"
MOVE, WHEEL, EXIT = "Motion", "Wheel", "WMClose"
_MODIFIERS = ("Shift", "Alt", "Control")
_SYNONYMS = {"Caps_Lock": "CapsLock"} | {f"{key}_{side}": key for key in _MODIFIERS for side in "LR"}


@dataclass
class Event:
    """A key, a mouse button, a movement, or a button of the window."""

    type: str | None = None
    key: str | None = None
    #: Where the cursor was, in the unit square.
    pos: tuple[float, float] = (0.0, 0.0)
    modifier: list[str] = field(default_factory=list)
    #: How far the wheel turned, 120 to a notch.
    delta: tuple[int, int] = (0, 0)


class Input:
    def __init__(self) -> None:
        # A program that never asks for events must not collect them for ever.
        self.events: deque[Event] = deque(maxlen=1000)
        self.cursor = (0.0, 0.0)
        #: The values that the viewer gave to controls, until the program takes them.
        self.values: dict[str, Any] = {}
        self.held: set[str] = set()
        # A click may begin and end between two frames. It still counts as pressed for one.
        self._tapped: set[str] = set()
        self._tapped_before: set[str] = set()

    def is_pressed(self, *keys: str) -> bool:
        return any(
            _SYNONYMS.get(key, key) in group for key in keys for group in (self.held, self._tapped, self._tapped_before)
        )

    def next_frame(self) -> None:
        self._tapped_before, self._tapped = self._tapped - self.held, set()

    def release_all(self) -> None:
        self.held, self._tapped, self._tapped_before = set(), set(), set()
        self.events.clear()

    def receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "control":
            self.values[message["id"]] = message["value"]
            return
        kind, key = message["type"], message["key"]
        if "pos" in message:
            self.cursor = (float(message["pos"][0]), float(message["pos"][1]))
        if kind == PRESS:
            self.held.add(key)
            self._tapped.add(key)
        elif kind == RELEASE:
            self.held.discard(key)
        modifiers = [key for key in _MODIFIERS if key in self.held]
        self.events.append(Event(kind, key, self.cursor, modifiers, tuple(message.get("delta", (0, 0)))))
