"""The build backend: maturin, after a check that names what is missing, and with the third-party notices written.

Without the check, a missing library would show as a linker's error, minutes into the build.
"""

import os
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fieldnote_notices
import maturin

# Debian's package for each library that LLVM is linked with.
LIBRARIES = {"ffi": "libffi-dev", "xml2": "libxml2-dev", "z": "zlib1g-dev", "z3": "libz3-dev", "zstd": "libzstd-dev"}


def _output(*command: str) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def _llvm_config() -> str | None:
    prefix = os.environ.get("LLVM_SYS_191_PREFIX")
    names = [os.path.join(prefix, "bin", "llvm-config")] if prefix else ["llvm-config-19", "llvm-config"]
    return next((name for name in names if _output(name, "--version").startswith("19.")), None)


def _missing() -> Iterator[tuple[str, str]]:
    """What the build needs and cannot find, and where to get it."""
    needed = tomllib.loads(Path("Cargo.toml").read_text("utf-8"))["workspace"]["package"]["rust-version"]
    found = (_output("cargo", "--version") or "cargo 0").split()[1]
    if [int(part) for part in found.split(".")[:2]] < [int(part) for part in needed.split(".")]:
        yield f"Rust {needed} or newer", "see https://rustup.rs"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not (has_compiler := shutil.which(compiler[0])):
        yield "a C++ compiler", "apt install build-essential"
    # Without it, the JPEG library would build with no SIMD and no complaint.
    if not shutil.which("nasm"):
        yield "the assembler nasm", "apt install nasm"
    if not (llvm := _llvm_config()):
        yield "LLVM 19", "apt install llvm-19-dev libpolly-19-dev, or set LLVM_SYS_191_PREFIX"
        return
    archives = _output(llvm, "--libfiles", "--link-static").split()
    if not archives or not all(map(os.path.exists, archives)):
        yield "LLVM's static libraries, Polly among them", "apt install llvm-19-dev libpolly-19-dev"
    for flag in ["-lffi", *_output(llvm, "--system-libs", "--link-static").split()]:
        name = flag[2:] if flag.startswith("-l") else Path(flag).stem.removeprefix("lib")
        if has_compiler and name in LIBRARIES:
            if not Path(_output(*compiler, f"-print-file-name=lib{name}.so")).is_file():
                yield f"the library {name}", f"apt install {LIBRARIES[name]}"


def _prepared(hook: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **keywords: Any) -> Any:
        if missing := list(_missing()):
            raise SystemExit("Building fieldnote needs:" + "".join(f"\n  {what}: {where}" for what, where in missing))
        fieldnote_notices.write()
        return hook(*args, **keywords)

    return run


# maturin would warn that it is not the backend.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"

build_wheel = _prepared(maturin.build_wheel)
build_editable = _prepared(maturin.build_editable)
build_sdist = _prepared(maturin.build_sdist)
prepare_metadata_for_build_wheel = _prepared(maturin.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
