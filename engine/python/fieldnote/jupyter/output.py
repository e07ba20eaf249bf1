"""Sends output to the request that it belongs to."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .. import _core

Message = dict[str, Any]


class Origin(NamedTuple):
    request: Message
    parent: _core.Parent


class Publisher:
    """Output belongs to the request in whose context it is made: a task stays with the cell that created it.

    A thread has no such context, and writes to the latest cell.
    """

    def __init__(self, server: _core.KernelServer) -> None:
        self.server = server
        self.latest_cell = Origin({}, _core.Parent({}))
        self._origin: ContextVar[Origin] = ContextVar("origin")
        # A forked child has none of the server's threads. Its text reaches the cell through the descriptors.
        self.forked = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    @property
    def origin(self) -> Origin:
        return self._origin.get(self.latest_cell)

    @contextmanager
    def answering(self, origin: Origin) -> Iterator[None]:
        token = self._origin.set(origin)
        try:
            yield
        finally:
            self._origin.reset(token)

    def redirect(self, request: Message) -> None:
        """Gives this context's output to a request. A thread then stays with it when later cells run."""
        origin = self.origin
        if request is not origin.request:
            origin = Origin(request, _core.Parent(request.get("header", {})))
        self._origin.set(origin)

    def publish(
        self, kind: str, content: Message, metadata: Message | None = None, buffers: Iterable[Any] = ()
    ) -> None:
        if not self.forked:
            self.server.publish(self.origin.parent, kind, content, metadata or {}, [bytes(each) for each in buffers])
        elif kind == "display_data" and "text/plain" in content["data"]:
            print(content["data"]["text/plain"])


class _SharedBuffer(io.FileIO):
    def close(self) -> None:
        """Stays open: a wrapper that a script puts around it would close it on being dropped."""


class Stream(io.TextIOBase):
    """`sys.stdout` or `sys.stderr`. The server sends text within a moment, so there is nothing to flush."""

    encoding = "utf-8"
    errors = "replace"

    def __init__(self, publisher: Publisher, descriptor: int) -> None:
        self._publisher = publisher
        self._descriptor = descriptor
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"
        self.buffer = _SharedBuffer(descriptor, "w", closefd=False)
        self._direct = io.TextIOWrapper(self.buffer, self.encoding, self.errors, line_buffering=True)

    def write(self, text: str) -> int:
        publisher = self._publisher
        if publisher.forked:
            return self._direct.write(text)
        publisher.server.write(publisher.origin.parent, self._descriptor, text)
        return len(text)

    def flush(self) -> None:
        if self._publisher.forked:
            self._direct.flush()

    def close(self) -> None:
        """Stays open: later cells need it."""

    def detach(self) -> io.FileIO:
        """Gives the buffer to be wrapped anew, and stays usable."""
        return self.buffer

    def reconfigure(self, **settings: object) -> None:
        """Scripts call this to ask for UTF-8 or prompt output, which they have already."""

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True
