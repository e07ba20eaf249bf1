"""Compute graphs: sequences of kernels that take their arguments by name."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import _core
from ._fields import Ndarray
from .exceptions import TaichiCompilationError, TaichiRuntimeError

__all__ = ["Arg", "ArgKind", "Graph", "GraphBuilder"]

ArgKind = enum.Enum("ArgKind", "SCALAR MATRIX NDARRAY TEXTURE RWTEXTURE")


@dataclass(frozen=True)
class Arg:
    """A named argument of a graph."""

    tag: ArgKind
    name: str
    dtype: Any = None
    ndim: int | None = None
    fmt: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.tag, ArgKind) or not isinstance(self.name, str):
            raise TaichiRuntimeError(f"an Arg needs an ArgKind and a name, not {self.tag!r} and {self.name!r}")
        is_matrix = isinstance(self.dtype, _core.MatrixType)
        if self.tag is (ArgKind.SCALAR if is_matrix else ArgKind.MATRIX):
            raise TaichiRuntimeError(f"`{self.name}` is a {self.tag}, and cannot have the type {self.dtype}")


_Dispatch = tuple[Callable[..., Any], tuple[Arg, ...]]
_TEXTURES = {ArgKind.TEXTURE, ArgKind.RWTEXTURE}


def _scalar(arg: Arg) -> Any:
    """The type of an argument's numbers, if it was given."""
    return None if arg.dtype is None else _core.DataType.resolve(getattr(arg.dtype, "dtype", arg.dtype))


class Sequential:
    """Kernels to run in order."""

    def __init__(self) -> None:
        self._nodes: list[_Dispatch | Sequential] = []
        self._tags: dict[str, ArgKind] = {}

    def dispatch(self, kernel_fn: Any, *args: Arg) -> None:
        """Adds a launch, with one `Arg` for each of the kernel's parameters."""
        kernel = getattr(kernel_fn, "__func__", kernel_fn)
        if not isinstance(kernel, _core.Kernel) or not all(isinstance(arg, Arg) for arg in args):
            raise TaichiCompilationError("dispatch takes a kernel, then a ti.graph.Arg for each of its parameters")
        wanted = kernel.__wrapped__.__code__.co_argcount - (kernel is not kernel_fn)
        if not wanted - len(kernel.__wrapped__.__defaults__ or ()) <= len(args) <= wanted:
            raise TaichiCompilationError(f"{kernel!r} takes {wanted} arguments, but got {len(args)}")
        names = kernel.__wrapped__.__code__.co_varnames[kernel is not kernel_fn :]
        for name, arg in zip(names, args):
            kind = kernel.__wrapped__.__annotations__.get(name)
            if isinstance(kind, _core.DataType) and (arg.tag is not ArgKind.SCALAR or _scalar(arg) not in (None, kind)):
                raise TaichiCompilationError(f"{arg} doesn't match the kernel's parameter `{name}: {kind}`")
        for arg in args:
            if (
                self._tags.setdefault(arg.name, arg.tag) is not arg.tag
                and not {arg.tag, self._tags[arg.name]} <= _TEXTURES
            ):
                raise TaichiRuntimeError(f"`{arg.name}` cannot be both a {self._tags[arg.name]} and a {arg.tag}")
        self._nodes.append((kernel_fn, args))

    def _dispatches(self) -> Iterator[_Dispatch]:
        for node in self._nodes:
            yield from node._dispatches() if isinstance(node, Sequential) else [node]


class GraphBuilder(Sequential):
    """Collects launches, and sequences of them, into a `Graph`."""

    def create_sequential(self) -> Sequential:
        """An empty sequence, which can be appended any number of times."""
        return Sequential()

    def append(self, node: Sequential) -> None:
        """Adds the kernels of a sequence from `create_sequential`."""
        if type(node) is not Sequential:
            raise TaichiCompilationError("append takes what create_sequential returned")
        self._nodes.append(node)

    def compile(self) -> "Graph":
        """The graph of the launches so far. Each kernel is compiled when it first runs."""
        return Graph(list(self._dispatches()))


class Graph:
    """A fixed sequence of launches."""

    def __init__(self, dispatches: list[_Dispatch]) -> None:
        self._launches = [(kernel, [arg.name for arg in args]) for kernel, args in dispatches]
        self._args = {id(arg): arg for _, args in dispatches for arg in args}.values()

    def run(self, args: Mapping[str, Any]) -> None:
        """Runs the kernels, with the value of each argument by its name."""
        for arg in self._args:
            if arg.name not in args:
                raise TaichiRuntimeError(f"Missing runtime value for {arg.name}")
            if isinstance(value := args[arg.name], Ndarray):
                _check_ndarray(arg, value)
            elif arg.tag is ArgKind.MATRIX and getattr(value, "ndim", None) == 1 and arg.dtype.ndim == 2:
                # A matrix may be given as a flat vector of its entries.
                args = {**args, arg.name: arg.dtype(*value)}
        for kernel, names in self._launches:
            kernel(*[args[name] for name in names])


def _check_ndarray(arg: Arg, value: Ndarray) -> None:
    if arg.ndim not in (None, len(value.shape)):
        raise TaichiRuntimeError(f"`{arg.name}` was declared with ndim={arg.ndim}, but has shape {value.shape}")
    if _scalar(arg) not in (None, value.dtype):
        raise TaichiRuntimeError(f"`{arg.name}` was declared to hold {arg.dtype}, but holds {value.element_type}")
