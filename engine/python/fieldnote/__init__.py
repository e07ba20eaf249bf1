"""An engine for the Taichi language, and a Jupyter kernel built around it."""

# ruff: noqa: F401, E741, I001

from __future__ import annotations

from . import types
from ._core import (
    Matrix, Struct, Vector, abs, acos, asin, assume_in_range, atan2, atomic_add, atomic_and, atomic_max,
    atomic_min, atomic_mul, atomic_or, atomic_sub, atomic_xor, bit_cast, bit_shr, block_local, cache_read_only, cast,
    ceil, cos, exp, floor, frexp, get_addr, grouped, log, loop_config, max, min, no_activate, one, pow, random, raw_div,
    raw_mod, round, rsqrt, select, sin, sqrt, static, static_assert, static_print, stop_grad, sync, tan, tanh,
    zero,
)  # fmt: skip
from ._core import __version__ as __fieldnote_version__
from ._fields import (
    Field, Layout, MatrixField, MatrixNdarray, Ndarray, ScalarField, ScalarNdarray, StructField, VectorNdarray, field,
    ndarray,
)  # fmt: skip
from ._functions import data_oriented, dataclass, func, kernel, pyfunc, real_func
from ._ranges import ndrange
from ._runtime import (
    CRITICAL, DEBUG, ERROR, INFO, TRACE, WARN, amdgpu, arm64, cfg, cpu, cuda, dx11, dx12, gles, gpu, init,
    is_logging_effective, metal, opengl, reset, set_logging_level, vulkan, x64, x86_64,
)  # fmt: skip
from ._snode import FieldsBuilder, SNode, axes, rescale_index, root
from .exceptions import (
    TaichiAssertionError, TaichiCompilationError, TaichiIndexError, TaichiNameError, TaichiRuntimeError,
    TaichiRuntimeTypeError, TaichiSyntaxError, TaichiTypeError,
)  # fmt: skip
from .types import (
    f16, f32, f64, float16, float32, float64, i8, i16, i32, i64, int8, int16, int32, int64, ref, template, u1, u8, u16,
    u32, u64, uint1, uint8, uint16, uint32, uint64,
)  # fmt: skip

from .types._argpack import ArgPack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # For editors and type checkers, what `__getattr__` loads.
    from . import ad, algorithms, checkpoint, experimental, graph, linalg, math, profiler, simt, sparse, tools, ui
    from ._extension import extension
    from ._texture import Format, Texture
    from .decompositions import eig, polar_decompose, randn, solve, svd, sym_eig
    from .display import animate, show
    from .gui import GUI, hex_to_rgb, rgb_to_hex
    from .linalg._builder import sparse_matrix_builder
    from .simt.block import global_thread_idx
    from .sparse import activate, append, deactivate, deactivate_all_snodes, is_active, length
    from .types.quant import BitpackedFields

# Programs compare this with versions of Taichi, so it is that of the language.
__version__ = (1, 7, 4)

i, j, k, l = axes(0), axes(1), axes(2), axes(3)
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

# These are loaded on first use, so that importing the engine stays quick.
_LAZY = {"show": "display", "animate": "display", "ui": "ui", "tools": "tools", "math": "math", "profiler": "profiler"}
_LAZY["ad"] = "ad"
_LAZY |= {name: name for name in ["algorithms", "checkpoint", "experimental", "graph", "linalg", "simt"]}
_LAZY["global_thread_idx"] = "simt.block"
_LAZY |= {"Texture": "_texture", "Format": "_texture", "sparse_matrix_builder": "linalg._builder"}
_LAZY |= dict.fromkeys(["sparse", "activate", "deactivate", "is_active", "append", "length"], "sparse")
_LAZY |= {"deactivate_all_snodes": "sparse", "BitpackedFields": "types.quant"}
_LAZY |= dict.fromkeys(["GUI", "rgb_to_hex", "hex_to_rgb"], "gui")
_LAZY |= {"_lib": "_lib", "extension": "_extension"}
_LAZY |= dict.fromkeys(["eig", "polar_decompose", "randn", "solve", "svd", "sym_eig"], "decompositions")


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name == "__all__":
        return [public for public in __dir__() if not public.startswith("_")]
    if name not in _LAZY:
        return import_module("._unsupported", __name__).lookup(__name__, name)
    module = import_module(f".{_LAZY[name]}", __name__)
    globals()[name] = module if name == _LAZY[name] else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY} - {"annotations", "TYPE_CHECKING"})
