"""Keeps IPython from holding on to fields that the user has let go.

A result that holds a field is cached weakly, and lent back to the cells that mention the cache. A traceback keeps its
fields only for a `%debug` straight after it. The collector runs only if some field cannot be reached from the
user's variables, so most cells pay for a short search and no more. A NumPy view counts as a field once its own has gone.
"""

import gc
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

import fieldnote

from .. import _core, tracebacks
from .._fields import SharedMemory

_MENTIONS_RESULTS = re.compile(r"(?<!for )\b(_{1,3}|_\d+|_oh|Out)\b")
_MENTIONS_TRACEBACK = re.compile(r"\b(debug|i?pdb|tb|last_(traceback|value|exc))\b")
_RECENT = ("_", "__", "___")
# How many objects the search after each cell may visit. Giving up costs a collection, never a leak.
_BUDGET = 20_000
_SIZED = (list, tuple, dict, set)


class Released:
    """Stands in `Out` and `_` for a result that holds a field."""

    def __init__(self, result: object) -> None:
        self.get: Callable[[], object] = lambda: None
        with suppress(TypeError):
            self.get = weakref.ref(result)

    def __repr__(self) -> str:
        return "<a result that held a field; assign such a result to a name to keep it>"


def _contents(item: Any) -> Iterable[Any]:
    """What an object refers to, short of the namespaces of libraries, which lead to everything."""
    kind = type(item)
    if kind is dict and ("__builtins__" in item or "__spec__" in item):
        return ()
    if issubclass(kind, type) and vars(item).get("__module__") != "__main__":
        return ()
    if issubclass(kind, ModuleType):
        names = object.__getattribute__(item, "__dict__")
        return names.values() if names.get("ti") is fieldnote else ()
    return gc.get_referents(item)


def _is_field(item: Any) -> bool:
    return issubclass(type(item), _core.FieldBase)


def _is_orphan(item: Any) -> bool:
    """Whether this is the memory of a field that has gone, or a NumPy view of it."""
    while issubclass(type(item), getattr(sys.modules.get("numpy"), "ndarray", ())):
        item = item.base
    return type(item) is SharedMemory and item.field() is None


class Lifetimes:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._barriers = {id(shell), id(shell.kernel), id(shell.user_ns), id(shell.history_manager.output_hist)}
        self._lent = False
        self._any_released = False
        self._new_error = False
        self._known_orphans: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_cell(self, code: str, silent: bool) -> None:
        if self._any_released and _MENTIONS_RESULTS.search(code):
            self._lent = True
            self._replace_results(self._shell.history_manager.output_hist, _lend)
        if self._new_error and not silent and not _MENTIONS_TRACEBACK.search(code):
            self._new_error = False
            if _core.living_field_count() and self._release_traceback():
                gc.collect()

    def after_cell(self) -> None:
        self._new_error |= self._shell.shown_error is not None
        cached, latest = self._shell.history_manager.output_hist, self._shell.execution_count - 1
        fresh = list(cached) if self._lent else [latest] * (latest in cached)
        self._lent = False
        if _core.living_field_count():
            self._release_fields(fresh)
        memories = (reference() for reference in SharedMemory.living.valuerefs())
        if orphans := set(filter(_is_orphan, memories)):
            self._release_results(fresh if self._known_orphans >= orphans else cached, _BUDGET, views=True)
            self._known_orphans.update(orphans)

    def _release_fields(self, fresh: list[int]) -> None:
        cached = self._shell.history_manager.output_hist
        if fresh:
            self._release_results(fresh, _BUDGET)
        living = _core.living_field_count()
        names, hidden = self._shell.user_ns, self._shell.user_ns_hidden
        variables = map(names.get, names.keys() - hidden.keys())
        if living and not self._reaches(variables, living, _BUDGET + 20 * living):
            if self._reaches(cached.values()):
                self._release_results(cached, sys.maxsize)
            self._release_traceback()
            gc.collect()

    def _reaches(self, roots: Iterable[Any], wanted: int = 1, budget: int = sys.maxsize, views: bool = False) -> bool:
        """Whether a breadth-first search finds `wanted` different fields, or else views of fields that have gone."""
        seen = set(self._barriers)
        level = list(roots)
        while level and len(seen) < budget:
            # The collector tracks neither an array, nor a tuple or dictionary of arrays.
            fresh = {
                id(item): item for item in (level if views else filter(gc.is_tracked, level)) if id(item) not in seen
            }
            seen.update(fresh)
            wanted -= sum(map(_is_orphan if views else _is_field, fresh.values()))
            if wanted <= 0:
                return True
            level = []
            for item in fresh.values():
                if type(item) not in _SIZED or len(item) + len(level) < budget:
                    level.extend(_contents(item))
        return False

    def _release_results(self, counts: Iterable[int], budget: int, views: bool = False) -> None:
        def release(result: Any) -> Any:
            if issubclass(type(result), ModuleType) or not self._reaches([result], budget=budget, views=views):
                return result
            self._any_released = True
            return Released(result)

        self._replace_results(counts, release)

    def _replace_results(self, counts: Iterable[int], replacement: Callable[[Any], Any]) -> None:
        """Replaces the results of the given cells, and the latest ones, wherever IPython keeps them."""
        shell = self._shell
        names, hidden, cached = shell.user_ns, shell.user_ns_hidden, shell.history_manager.output_hist
        # A name that the user has assigned to since is the user's own.
        keys = [key for key in (*_RECENT, *(f"_{count}" for count in counts)) if key in hidden]
        places: list[tuple[dict[Any, Any], Any]] = [
            (names, key) for key in keys if key in names and names[key] is hidden[key]
        ]
        places += [(hidden, key) for key in keys] + [(cached, count) for count in counts]
        places += [(vars(shell.displayhook), key) for key in _RECENT]
        if shell.last_execution_result and "result" in vars(shell.last_execution_result):
            places.append((vars(shell.last_execution_result), "result"))
        results = {id(store[key]): store[key] for store, key in places}
        replaced = {identity: replacement(result) for identity, result in results.items()}
        for store, key in places:
            store[key] = replaced[id(store[key])]

    def _release_traceback(self) -> bool:
        """Makes the last error let go of its fields, and says whether it had any. Other frames stay for `%debug`."""
        error = getattr(sys, "last_value", None)
        if error is None or not self._reaches([error]):
            return False
        for frame in _frames(error):
            if frame.f_locals is not frame.f_globals and self._reaches(frame.f_locals.values()):
                with suppress(RuntimeError):  # It is still running.
                    frame.clear()
                _ = frame.f_locals  # Before Python 3.13 this is a copy, which reading it refreshes.
        self._shell.InteractiveTB.pdb = None
        if self._reaches([error]):
            self._forget_error()
        return True

    def _forget_error(self) -> None:
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        self._shell.InteractiveTB.tb = None
        if result := self._shell.last_execution_result:
            result.error_in_exec = result.error_before_exec = None


def _lend(result: Any) -> Any:
    original = result.get() if type(result) is Released else None
    return result if original is None else original


def _frames(error: BaseException) -> set[FrameType]:
    """The frames that an exception keeps alive: those of its tracebacks, and their callers."""
    frames: set[FrameType] = set()
    for each in tracebacks.chain(error):
        for entry in tracebacks.entries(each.__traceback__):
            frame: FrameType | None = entry.tb_frame
            while frame and frame not in frames:
                frames.add(frame)
                frame = frame.f_back
    return frames
