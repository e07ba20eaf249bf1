"""`ti.init`, `ti.reset`, the back ends' names and the settings."""

from __future__ import annotations

import atexit
import os
import sys

from . import _core
from .exceptions import TaichiRuntimeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class Arch:
    """A back end, as `ti.init` takes it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Arch.{self.name}"

    def __reduce__(self) -> str:
        return self.name


cpu = Arch("cpu")
# Programs compare these with `ti.cpu` to learn which processor they run on.
x64, arm64 = (Arch("x64"), cpu) if os.uname().machine in ("aarch64", "arm64") else (cpu, Arch("arm64"))
x86_64 = x64
cuda, vulkan, opengl = Arch("cuda"), Arch("vulkan"), Arch("opengl")
metal, gles, dx11, dx12, amdgpu = map(Arch, ["metal", "gles", "dx11", "dx12", "amdgpu"])
gpu = [cuda, vulkan, opengl]

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = _LEVELS = "trace", "debug", "info", "warn", "error", "critical"

# Taichi's tuning options, which mean nothing to this engine.
_IGNORED = """
    ad_stack_size advanced_optimization allow_nv_shader_extension auto_mesh_local_default_occupacy
    cache_loop_invariant_global_vars cfg_optimization cpu_block_dim_adaptive cuda_stack_limit default_cpu_block_dim
    default_gpu_block_dim demote_dense_struct_fors demote_no_access_mesh_fors detect_read_only
    experimental_auto_mesh_local flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg
    half2_vectorization lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    make_thread_local max_block_dim mesh_localize_all_attr_mappings mesh_localize_from_end_mapping
    mesh_localize_to_end_mapping move_loop_invariant_outside_if num_compile_threads offline_cache_cleaning_factor
    offline_cache_cleaning_policy offline_cache_max_size_of_files opt_level optimize_mesh_reordered_mapping
    print_accessor_ir print_full_traceback print_ir_dbg_info print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir
    print_kernel_llvm_ir_optimized print_preprocessed_ir print_struct_llvm_ir quant_opt_atomic_demotion
    quant_opt_store_fusion real_matrix_scalarize require_version saturating_grid_dim short_circuit_operators
    simplify_after_lower_access simplify_before_lower_access timeline unrolling_limit use_llvm verbose
    verbose_kernel_launches vk_api_version _test_mode
""".split()  # noqa: SIM905


class Config:
    """The settings that `ti.init` made. It is for reading: call `ti.init` again to change one."""

    def __init__(self) -> None:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.arch = cpu
        self.default_fp, self.default_ip = _core.f32, _core.i32
        self.debug = False
        self.check_out_of_bound = True
        self.fast_math = True
        self.random_seed = 0
        self.cpu_max_num_threads = _core.cpu_count()
        self.device_memory_GB = self.device_memory_fraction = 0.0
        self.offline_cache = True
        self.offline_cache_file_path = os.path.join(caches, "fieldnote")
        self.kernel_profiler = False
        self.print_ir = False
        self.log_level = INFO


cfg = Config()
# A GPU's last fault would go unseen, and its driver must be idle before the process unloads it.
atexit.register(_core.sync)


def _from_environment(name: str, default: Any) -> Any:
    variable = f"TI_{name.upper()}"
    text = os.environ.get(variable, "")
    if not text:
        return None
    try:
        if isinstance(default, _core.DataType):
            return getattr(_core, str(default)[0] + text)
        if isinstance(default, bool):
            return {"1": True, "on": True, "true": True, "0": False, "off": False, "false": False}[text.lower()]
        return type(default)(text)
    except (AttributeError, KeyError, ValueError):
        raise ValueError(f"{variable}={text} is not a valid setting") from None


def _wanted_archs(arch: Any) -> list[Arch]:
    if name := os.environ.get("TI_ARCH"):
        arch = globals().get(name)
        if not isinstance(arch, Arch) and arch is not gpu:
            raise ValueError(f"TI_ARCH={name} names no back end: choose cpu, cuda, vulkan, opengl or gpu")
    wanted = list(arch) if isinstance(arch, list | tuple) else [cpu if arch is None else arch]
    if not all(isinstance(each, Arch) for each in wanted):
        raise TypeError(f"arch must be ti.cpu, ti.gpu, ti.cuda, ti.vulkan or ti.opengl, not {arch!r}")
    return wanted


def _choose_arch(wanted: list[Arch], enable_fallback: bool) -> Arch:
    reasons = []
    for arch in wanted:
        try:
            device = _core.describe_device(arch.name)
        except TaichiRuntimeError as error:
            reasons.append(f"{arch.name}: {error}")
            continue
        # A software driver is slower than the CPU back end, so it runs only where it is asked for alone.
        if len(wanted) == 1 or not device.get("is_software"):
            return arch
        reasons.append(f"{arch.name}: {device['name']} is a software driver")
    if not enable_fallback:
        raise TaichiRuntimeError(f"no wanted back end is available ({'; '.join(reasons)})")
    if is_logging_effective(WARN):
        print(f"fieldnote: running on the CPU ({'; '.join(reasons)})", file=sys.stderr)
    return cpu


def init(
    arch: Arch | Sequence[Arch] | None = None,
    default_fp: Any = None,
    default_ip: Any = None,
    enable_fallback: bool = True,
    **options: Any,
) -> None:
    """Chooses the back end and the settings. Living fields keep their values, and move if the back end changes.

    `arch` is `ti.cpu` (the default), `ti.gpu`, `ti.cuda`, `ti.vulkan` or `ti.opengl`. `default_fp` and `default_ip`
    are what `float` and `int` mean. The options are `debug`, `check_out_of_bound`, `fast_math`, `random_seed`,
    `cpu_max_num_threads`, `offline_cache`, `offline_cache_file_path`, `kernel_profiler`, `print_ir` and `log_level`.
    `device_memory_GB` and `device_memory_fraction` cap what a GPU may hold, and reserve nothing.
    Each may also come from a variable such as `TI_DEBUG`. Taichi's other options are accepted and ignored.
    """
    new = Config()
    options |= {"default_fp": default_fp, "default_ip": default_ip}
    for name in options.keys() - vars(new).keys() - set(_IGNORED):
        import difflib

        guess = difflib.get_close_matches(name, [*vars(new), *_IGNORED], 1)
        raise KeyError(f"ti.init has no option {name!r}" + (f"; did you mean {guess[0]!r}?" if guess else ""))
    for name, default in list(vars(new).items())[1:]:
        value = options.get(name)
        value = _from_environment(name, default) if value is None else value
        if value is not None:
            setattr(new, name, _core.DataType.resolve(value) if name.startswith("default") else type(default)(value))
    if str(new.default_fp)[0] != "f" or str(new.default_ip)[0] != "i":
        raise ValueError("default_fp must be a float type, and default_ip a signed integer type")
    set_logging_level(new.log_level)
    fallback = _from_environment("enable_fallback", True)
    new.arch = _choose_arch(_wanted_archs(arch), enable_fallback if fallback is None else fallback and enable_fallback)
    _core.start(new.arch.name, new)
    vars(cfg).update(vars(new))


def reset() -> None:
    """Frees every field and ndarray, and forgets the settings. Any later use of an old field raises."""
    vars(cfg).update(vars(Config()))
    _core.stop()


def set_logging_level(level: str) -> None:
    """Hides the engine's notices that are less severe than `level`, such as `ti.WARN`."""
    if level not in _LEVELS:
        raise ValueError(f"the logging level must be one of {', '.join(_LEVELS)}, not {level!r}")
    cfg.log_level = level


def is_logging_effective(level: str) -> bool:
    """Whether notices of this level are shown."""
    return _LEVELS.index(level) >= _LEVELS.index(cfg.log_level)
