"""IPython's shell, with results, displays and errors sent to the notebook."""

import asyncio
import os
import sys
import traceback
import warnings
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import IPython
from IPython.core import page
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.events import EventManager
from IPython.core.interactiveshell import InteractiveShell
from traitlets import Any as AnyTrait
from traitlets import Type

from .. import cells, tracebacks
from ..exceptions import TaichiSyntaxError
from . import interrupts
from .compiler import Compiler, Transformer
from .output import Message

if TYPE_CHECKING:
    from .kernel import Kernel

_IPYTHON = os.path.dirname(IPython.__file__) + os.sep

interrupts.deferred(InteractiveShell.run_cell_async)
interrupts.allowed(InteractiveShell.run_code)
interrupts.allowed(EventManager.trigger)


class ResultHook(DisplayHook):
    """Shows the value of a cell's last expression."""

    shell: Any

    @staticmethod
    def semicolon_at_end_of_expression(expression: str) -> bool:
        return ";" in expression and DisplayHook.semicolon_at_end_of_expression(expression)

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Message, md_dict: Message | None = None) -> None:
        content = {"execution_count": self.prompt_count, "data": format_dict, "metadata": md_dict or {}}
        self.shell.kernel.output.publish("execute_result", content)

    def log_output(self, format_dict: Message) -> None:
        # IPython would keep every picture for the rest of the session.
        super().log_output({kind: data for kind, data in format_dict.items() if kind == "text/plain"})

    def finish_displayhook(self) -> None:
        self._is_active = False


class Displays(DisplayPublisher):
    """What `display` and `clear_output` call."""

    def publish(  # type: ignore[override]
        self,
        data: Message,
        metadata: Message | None = None,
        *,
        transient: Message | None = None,
        update: bool = False,
        **_: object,
    ) -> None:
        self._validate_data(data, metadata)
        content = {"data": data, "metadata": metadata or {}, "transient": transient or {}}
        self.shell.kernel.output.publish("update_display_data" if update else "display_data", content)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.kernel.output.publish("clear_output", {"wait": wait})


class ZMQInteractiveShell(InteractiveShell):
    """Libraries recognise a notebook by this class's name."""

    displayhook_class = Type(ResultHook)
    display_pub_class = Type(Displays)
    compiler_class = Type(Compiler)
    kernel: "Kernel" = AnyTrait()  # type: ignore[assignment]
    compile: Compiler
    payload_manager: Any

    #: The content of the last `error` message.
    shown_error: Message | None = None

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.input_transformer_manager = Transformer()
        self.loop_runner = self.kernel.events.run
        # `_get_exc_info` removes IPython's own frames, wherever they are.
        self.InteractiveTB.tb_offset = 0
        warnings.filterwarnings("ignore", "To exit: use", module="IPython")

    @property
    def running_cell(self) -> int | None:
        return self.compile.cell[0] if self.compile.cell else None

    def init_environment(self) -> None:
        """Asks child processes for colour and no pager, and Matplotlib for inline figures."""
        os.environ.update(TERM="xterm-color", CLICOLOR="1", PAGER="cat", GIT_PAGER="cat")
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")

    def init_virtualenv(self) -> None:
        """The kernel's environment is that of its interpreter, whichever one Jupyter was started in."""

    def init_hooks(self) -> None:
        super().init_hooks()
        self.set_hook("show_in_pager", page.as_hook(self._page), 99)

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "widget", "ipympl", "nbagg", "notebook", "webagg", "asyncio"):
            warnings.warn(f"fieldnote runs no {gui} event loop; use `%matplotlib inline` or `widget`", stacklevel=2)
        self.active_eventloop = gui

    def get_parent(self) -> Message:
        return self.kernel.get_parent()

    def set_parent(self, parent: Message) -> None:
        self.kernel.set_parent(parent)

    parent_header = property(get_parent)

    def _page(self, data: str | Message, start: int = 0, screen_lines: int = 0) -> None:
        bundle = data if isinstance(data, dict) else {"text/plain": data}
        self.payload_manager.write_payload({"source": "page", "data": bundle, "start": start})

    def set_next_input(self, s: str, replace: bool = False) -> None:
        self.payload_manager.write_payload({"source": "set_next_input", "text": s, "replace": replace})

    def ask_exit(self) -> None:
        # Programs written as scripts call `exit()` when their window closes, and do not mean to end the session.
        if cells.had_window:
            raise cells.Finished
        self.payload_manager.write_payload({"source": "ask_exit", "keepkernel": False})
        self.kernel.output.server.leave()

    def should_run_async(self, raw_cell: str, **options: Any) -> bool:
        # Finding out for certain means compiling the cell an extra time.
        code = options.get("transformed_cell") or raw_cell
        return ("await" in code or "async" in code) and super().should_run_async(raw_cell, **options)

    def run_code(self, *arguments: Any, **options: Any) -> Any:
        if interrupts.take():
            raise KeyboardInterrupt
        return super().run_code(*arguments, **options)

    # For `%notebook`, IPython would keep all printed text and format each traceback a second time.
    def _tee(self, channel: str) -> Any:
        return nullcontext()

    def _format_exception_for_storage(self, exception: BaseException, *_: Any, **__: Any) -> Message:
        return describe(exception, [])

    def _get_exc_info(self, exc_tuple: Any = None) -> Any:
        _, error, trace = super()._get_exc_info(exc_tuple)
        if isinstance(error, asyncio.CancelledError) and self.kernel.events.interrupted:
            error = KeyboardInterrupt()
        tracebacks.shorten(error.with_traceback(trace), also=_IPYTHON)
        return super()._get_exc_info((type(error), error, error.__traceback__))

    def showtraceback(self, exc_tuple: Any = None, filename: str | None = None, *_: Any, **options: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if isinstance(error, cells.Finished):
            return
        if error and any(isinstance(each, BaseExceptionGroup) for each in tracebacks.chain(error)):
            # IPython prints these as plain text, which does not mark the cell as failed.
            kind, error, _trace = self._get_exc_info(exc_tuple)
            self._showtraceback(kind, error, "".join(traceback.format_exception(error)).splitlines())
        elif isinstance(error, TaichiSyntaxError):
            # IPython would show it as an error of Python's parser, whose file and line it does not have.
            kind, error, trace = self._get_exc_info(exc_tuple)
            self._showtraceback(kind, error, self.InteractiveTB.structured_traceback(kind, error, trace, tb_offset=0))
        else:
            options["tb_offset"] = 0
            super().showtraceback(exc_tuple, filename, **options)

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        self.shown_error = describe(evalue, stb)
        self.kernel.output.publish("error", self.shown_error)
        _bound_traceback_caches()


def _bound_traceback_caches() -> None:
    """IPython's tracebacks come from stack_data, which would keep the syntax tree of every failed cell for ever."""
    if source := getattr(sys.modules.get("stack_data"), "Source", None):
        caches = [cache for name, cache in vars(source).items() if "cache" in name and isinstance(cache, dict)]
        if any(len(cache) > 100 for cache in caches):
            for cache in caches:
                cache.clear()
            for function in [*vars(sys.modules["executing.executing"]).values(), source.statements_at_line]:
                if hasattr(function, "cache_clear"):
                    function.cache_clear()


def describe(error: BaseException, lines: list[str]) -> Message:
    """An exception as the protocol describes it."""
    try:
        text = str(error)
    except Exception:
        text = "<exception str() failed>"
    return {"ename": type(error).__name__, "evalue": text, "traceback": lines}
