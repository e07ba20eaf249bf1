"""Makes `taichi` and its submodules import as the very same modules as `fieldnote` and its submodules."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from ._unsupported import PRIVATE_MODULES, explain_private

# `multiprocessing` hands `sys.path` to the interpreters it spawns, but not import hooks.
_SPAWN_PATH = os.path.join(os.path.dirname(__file__), "_spawn")


def _renamed(name: str, old: str, new: str) -> str | None:
    package, dot, rest = name.partition(".")
    return new + dot + rest if package == old else None


class _Importer:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # `from taichi import lang` asks for `fieldnote.lang`.
        package, _, submodule = name.partition(".")
        if package in ("taichi", "fieldnote") and submodule in PRIVATE_MODULES:
            raise ModuleNotFoundError(explain_private(submodule), name=f"taichi.{submodule}")
        real = _renamed(name, "taichi", "fieldnote")
        if real is None or (real not in sys.modules and importlib.util.find_spec(real) is None):
            return None
        return ModuleSpec(name, self, loader_state=real)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import returns whatever `sys.modules` holds afterwards, so the real module keeps its name and spec.
        assert placeholder.__spec__ is not None
        importlib.import_module(placeholder.__spec__.loader_state)
        _alias_loaded_modules()


def _alias_loaded_modules() -> None:
    """Importing a loaded submodule under a new name would bind it in its package again, over any later binding."""
    for name, module in list(sys.modules.items()):
        if alias := _renamed(name, "fieldnote", "taichi"):
            sys.modules[alias] = module


_IMPORTER = _Importer()


def install() -> None:
    """From now on `import taichi` gives fieldnote, whether or not Taichi is installed."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    if _SPAWN_PATH not in sys.path:
        sys.path.insert(1, _SPAWN_PATH)
    _alias_loaded_modules()
