"""Carries out the requests that the server hands over."""

import builtins
import ctypes
import getpass
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import comm
from IPython.core.application import BaseIPythonApplication
from IPython.core.error import StdinNotImplementedError
from IPython.core.shellapp import InteractiveShellApp

import fieldnote

from .. import _core, alias, cells, magics
from . import editing, interrupts, shell
from .eventloop import EventLoop
from .lifetimes import Lifetimes
from .output import Message, Origin, Publisher, Stream

_EDITING: dict[str, Any] = {
    "complete_request": editing.complete,
    "inspect_request": editing.inspect,
    "is_complete_request": editing.is_complete,
    "history_request": editing.history,
}
# History is written this many seconds after a cell, rather than while the user waits for it.
_SAVE_HISTORY_AFTER = 2.0
_flush_c_streams = ctypes.CDLL(None).fflush


def _flush_streams() -> None:
    # The user's code may have put anything in their place.
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    _flush_c_streams(None)


class IPKernelApp(BaseIPythonApplication, InteractiveShellApp):
    """Reads the user's IPython profile. The names are those under which the profile configures a kernel."""

    name = "ipython-kernel"

    def init_crash_handler(self) -> None:
        pass

    def init_path(self) -> None:
        if "" not in sys.path:
            sys.path.insert(0, "")


class Kernel:
    """What `get_ipython().kernel` is."""

    def __init__(self, server: _core.KernelServer, arguments: Sequence[str]) -> None:
        self.output = Publisher(server)
        self.events = EventLoop()
        #: Whether somebody is at the front end that sent the latest cell. nbclient and papermill say no.
        self.attended = False
        self._history_due = False
        self._polling = False

        self._app = IPKernelApp.instance()
        self._app.initialize([each for each in arguments if re.match(r"--(profile|[A-Z]\w*\.\w+)=", each)])
        self._app.config.HistoryManager.setdefault("db_cache_size", 1000)
        self.shell = self._app.shell = shell.ZMQInteractiveShell.instance(
            parent=self._app, kernel=self, profile_dir=self._app.profile_dir, ipython_dir=self._app.ipython_dir
        )
        self._lifetimes = Lifetimes(self.shell)
        self.comm_manager = comm.get_comm_manager()
        self._take_over()

    def _take_over(self) -> None:
        """Points what Python and its libraries use for input and output at the notebook."""
        output = self.output

        class Comm(comm.BaseComm):
            kernel = self

            def publish_msg(
                self, msg_type: str, data: Any = None, metadata: Any = None, buffers: Any = None, **keys: Any
            ) -> None:
                output.publish(msg_type, {"comm_id": self.comm_id, "data": data or {}, **keys}, metadata, buffers or ())

        comm.create_comm = Comm
        sys.stdout, sys.stderr = Stream(output, 1), Stream(output, 2)
        builtins.input = self.input  # type: ignore[assignment]
        getpass.getpass = self.getpass
        # tqdm takes this module's presence as the sign of a notebook.
        sys.modules["ipykernel.zmqshell"] = shell
        alias.install()

    def run_startup_files(self) -> None:
        self._app.init_path()
        magics.load_ipython_extension(self.shell)
        self._app.init_extensions()
        self._app.init_code()

    def get_parent(self, channel: str | None = None) -> Message:
        return self.output.origin.request

    def set_parent(self, *identity_and_parent: Any, channel: str = "shell") -> None:
        self.output.redirect(identity_and_parent[-1])

    def input(self, prompt: object = "", /) -> str:
        return self._ask(str(prompt), password=False)

    def getpass(self, prompt: str = "Password: ", stream: object = None, **_: object) -> str:
        return self._ask(prompt, password=True)

    def _ask(self, prompt: str, password: bool) -> str:
        if not self.attended or self.output.forked:
            raise StdinNotImplementedError("input was asked for, but nobody is there to answer in this run")
        answer = self.output.server.input(prompt, password)
        if answer is None or answer == "\x04":
            raise EOFError
        return answer

    def poll_comms(self) -> None:
        """Lets widgets' messages through while a cell runs. Does nothing in another thread or in their callbacks."""
        if self._polling or self.output.forked or threading.current_thread() is not threading.main_thread():
            return
        self._polling = True
        try:
            self.output.server.serve_comms(self)
        finally:
            self._polling = False
        if interrupts.take():
            raise KeyboardInterrupt

    def wait(self, descriptor: int) -> None:
        self.events.run_until_readable(descriptor)
        # There was nothing to interrupt.
        interrupts.take()

    @interrupts.deferred
    def handle(self, text: str, buffers: list[bytes], parent: _core.Parent) -> Message:
        request = json.loads(text)
        request.update(
            buffers=[memoryview(b) for b in buffers], msg_id=request["header"].get("msg_id"), parent_header={}
        )
        kind, content = request["msg_type"], request["content"]
        with self.output.answering(Origin(request, parent)), self.events.available(), self._tidying():
            if kind == "execute_request":
                return self._execute(request["metadata"].get("cellId"), **content)
            if kind == "comm_info_request":
                return self._comm_info(**content)
            if kind in _EDITING:
                return {"status": "ok"} | interrupts.call(_EDITING[kind], self.shell, **content)
            self._deliver(getattr(self.comm_manager, kind), request)
            return {}

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        """Clears up after the user's code, unless the cell that let this request through is still running."""
        try:
            yield
        finally:
            if not self._polling:
                interrupts.install()
                _flush_streams()

    def _deliver(self, handler: Callable[..., None], message: Message) -> None:
        with self.shell.builtin_trap:
            try:
                interrupts.call(handler, None, None, message)
            except KeyboardInterrupt:
                if self._polling:  # It was meant for the cell.
                    interrupts.defer()

    def _comm_info(self, target_name: str | None) -> Message:
        comms = self.comm_manager.comms.items()
        found = {key: {"target_name": c.target_name} for key, c in comms if target_name in (None, c.target_name)}
        return {"status": "ok", "comms": found}

    def _execute(
        self,
        cell_id: str | None,
        code: str,
        silent: bool,
        store_history: bool,
        user_expressions: dict[str, str],
        allow_stdin: bool,
        stop_on_error: bool,
    ) -> Message:
        ipython = self.shell
        was_attended, self.attended = self.attended, allow_stdin
        # A request that leaves no history leaves the counter as it is.
        count = ipython.execution_count - (silent or not store_history or not code.strip())
        if not silent:
            self.output.latest_cell = self.output.origin
            self.output.publish("execute_input", {"code": code, "execution_count": count})
        self._lifetimes.before_cell(code, silent)
        try:
            ipython.compile.cell = (ipython.execution_count, code)
            failure = self._run_cell(code, store_history=store_history, silent=silent, cell_id=cell_id)
            values = {} if failure else interrupts.call(ipython.user_expressions, user_expressions)
        finally:
            ipython.compile.cell = None
            cells.had_window = False
            # Front ends send silent requests of their own, which say nothing of who is watching.
            self.attended = was_attended if silent else allow_stdin
            self._lifetimes.after_cell()
            # One that came too late for this cell is not for the next.
            interrupts.take()
        payload = ipython.payload_manager.read_payload()
        ipython.payload_manager.clear_payload()
        if not self._history_due:
            self._history_due = True
            self.events.loop.call_later(_SAVE_HISTORY_AFTER, self._save_history)
        reply = {"execution_count": ipython.execution_count - 1, "user_expressions": values, "payload": payload}
        return reply | ({"status": "error", **failure} if failure else {"status": "ok"})

    def _run_cell(self, code: str, **options: Any) -> Message | None:
        """Runs a cell and whatever it left queued on a device. Describes the error, if there was one."""
        self.shell.shown_error = None
        result = self.shell.run_cell(code, **options)
        error = result.error_before_exec or result.error_in_exec
        if isinstance(error, cells.Finished):
            error = None
        try:
            interrupts.call(fieldnote.sync)
        except (Exception, KeyboardInterrupt) as fault:
            self.shell.showtraceback()
            error = fault
        return None if error is None else self.shell.shown_error or shell.describe(error, [])

    def _save_history(self) -> None:
        self._history_due = False
        if flag := getattr(self.shell.history_manager, "save_flag", None):
            flag.set()
