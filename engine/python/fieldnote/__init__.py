"""An engine for the Taichi language, and a Jupyter kernel built around it."""

from typing import Any as _Any

from ._core import __version__ as __version__

# Drawing is loaded on first use, so that importing the engine stays quick.
_LAZY = {"show": "display", "animate": "display", "ui": "ui", "tools": "tools"}
_LAZY |= dict.fromkeys(["GUI", "rgb_to_hex", "hex_to_rgb"], "gui")


def __getattr__(name: str) -> _Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    module = import_module(f".{_LAZY[name]}", __name__)
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
