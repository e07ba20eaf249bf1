"""Names of Taichi's that fieldnote does not implement. Using one raises an error that says so."""

from typing import Any, NoReturn

from .exceptions import UnsupportedError

_FEATURES = {
    "ahead-of-time compilation": "aot DeviceCapability",
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "scoped profiler": "profiler.print_scoped_profiler_info profiler.clear_scoped_profiler_info",
    "CUPTI metrics": "profiler.CuptiMetric profiler.get_predefined_cupti_metrics profiler.set_kernel_profiler_metrics",
}

PRIVATE_MODULES = {"lang", "_funcs", "_kernels", "_logging", "_main", "_ti_module", "_version_check", "_lib.utils"}


def explain_private(name: str) -> str:
    return (
        f"taichi.{name} is one of Taichi's private modules, which do not exist in fieldnote. See docs/compatibility.md."
    )


def refuse(name: str, feature: str) -> NoReturn:
    raise UnsupportedError(f"{name} is not supported: fieldnote has no {feature}. See docs/compatibility.md.")


class _Missing:
    def __init__(self, name: str, feature: str) -> None:
        self._name, self._feature = name, feature

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        refuse(self._name, self._feature)

    def __getattr__(self, name: str) -> "_Missing":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Missing(f"{self._name}.{name}", self._feature)


def lookup(module: str, name: str) -> Any:
    """A stand-in that raises when it is called, if `name` is one of Taichi's."""
    for feature, names in _FEATURES.items():
        if name in names.split():
            return _Missing(f"ti.{name}", feature)
    if name in PRIVATE_MODULES:
        raise AttributeError(explain_private(name))
    raise AttributeError(f"module {module!r} has no attribute {name.rpartition('.')[2]!r}")
