"""The asyncio loop, which runs between cells and under cells that await."""

import asyncio
import contextvars
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import interrupts

interrupts.allowed(asyncio.Handle._run)


@contextmanager
def _marked_running(loop: asyncio.AbstractEventLoop | None) -> Iterator[None]:
    outer = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self.interrupted = False

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        return self._loop

    def available(self) -> Any:
        """A context in which plain code may create tasks, as it may under ipykernel. They start when it is over."""
        return _marked_running(self.loop)

    def run_until_readable(self, descriptor: int) -> None:
        loop = self.loop
        try:
            loop.add_reader(descriptor, loop.stop)
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        finally:
            loop.remove_reader(descriptor)

    @interrupts.deferred
    def run(self, cell: Coroutine[Any, Any, Any]) -> Any:
        """Runs a cell that awaits. An interrupt cancels it."""
        context = contextvars.copy_context()
        task = self.loop.create_task(cell, context=context)

        def cancel() -> None:
            if not task.done() and interrupts.take():
                self.interrupted = task.cancel()

        interrupts.on_deferred = lambda: self.loop.call_soon_threadsafe(cancel)
        try:
            with _marked_running(None):
                while not task.done():
                    try:
                        self.loop.run_until_complete(task)
                    except KeyboardInterrupt:  # It stopped some other task.
                        interrupts.defer()
        finally:
            interrupts.on_deferred = None
            self.interrupted = False
        # Settings such as NumPy's print options are context variables, and outlast the cell that made them.
        for variable, value in context.items():
            variable.set(value)
        return task.result()
