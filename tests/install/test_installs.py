"""The wheel and the git install, as a user gets them. These tests download the dependencies."""

import os
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
# What manylinux promises of every system, as far as we use it.
SYSTEM = re.compile(r"(ld-linux-x86-64|libc|libdl|libgcc_s|libm|libpthread|librt|libstdc\+\+|libutil|libz)\.so")
NEW_LIBRARIES = """\
mapped = lambda: {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if ".so" in line}
before = mapped()
import fieldnote as ti
@ti.kernel
def answer() -> int:
    return 42
assert answer() == 42
print(*mapped() - before, sep="\\n")
"""
BESIDE_TAICHI = """\
import fieldnote, taichi
for ti in (taichi, fieldnote):
    ti.init(arch=ti.cpu, offline_cache=False)
    @ti.kernel
    def answer() -> int:
        return 42
    print("ran", ti.__name__, answer())
"""


def check_tour(user):
    """Jupyter finds the kernel with no further step, and runs the tour in it."""
    assert re.search(r"fieldnote +.*/my env/share/jupyter/", user.run("jupyter", "kernelspec", "list"))
    tour = shutil.copy(ROOT / "notebooks" / "tour.ipynb", user.folder)
    user.run("jupyter", "execute", "--inplace", tour, XDG_CACHE_HOME=str(user.folder))
    outputs = [output for cell in nbformat.read(tour, 4).cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 7
    assert [output.ename for output in outputs if output.output_type == "error"] == ["OutOfBoundsError"]


def test_the_wheel_is_small_and_has_its_notices(wheel):
    assert "-cp311-abi3-manylinux_" in wheel.name
    assert wheel.stat().st_size < 35e6
    with zipfile.ZipFile(wheel) as archive:
        files = {Path(name).name: name for name in archive.namelist()}
        notices = archive.read(files["THIRD-PARTY-NOTICES.txt"]).decode()
    assert {"LICENSE-MIT", "LICENSE-APACHE", "logo-svg.svg"} <= files.keys()
    assert not any(name.startswith("taichi") for name in files.values())
    for words in ["\nLLVM 19", "\npyo3 ", "\nzeromq-src ", "SPECIAL EXCEPTION", "Copyright (c) 2003 by Bitstream"]:
        assert words in notices
    # The script of notices lists the copied libraries by name, so it must learn of a new one.
    assert {name.split("-")[0] for name, path in files.items() if ".libs/" in path} <= {"libffi", "libzstd"}


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_wheel_needs_nothing_else(wheel, environment, version):
    user = environment(version)
    user.run(*user.pip_install(wheel))
    for library in map(Path, user.run("python", "-c", NEW_LIBRARIES).splitlines()):
        assert library.is_relative_to(user.folder) or ".cpython-" in library.name or SYSTEM.match(library.name)
    check_tour(user)


def test_the_wheel_coexists_with_taichi(wheel, environment):
    user = environment("3.11")
    user.run(*user.pip_install("--no-deps", wheel))
    user.run(*user.pip_install("taichi==1.7.4"))
    user.variables["TI_SKIP_VERSION_CHECK"] = "ON"
    (user.folder / "both.py").write_text(BESIDE_TAICHI)
    assert re.findall("ran (.*)", user.run("python", "both.py")) == ["taichi 42", "fieldnote 42"]
    assert re.findall("ran (.*)", user.run("python", "-m", "fieldnote", "run", "both.py")) == ["fieldnote 42"] * 2


@pytest.fixture
def repository(wheel):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_pip_builds_it_from_git(repository, environment):
    user = environment()
    # To save minutes, the dependencies are those compiled for the wheel, and our own crates are not optimised. Another
    # profile also gives them other file names, so that this build cannot pass for that of the working tree.
    manifests = [*ROOT.glob("engine/*/Cargo.toml"), ROOT / "kernel-server" / "Cargo.toml"]
    crates = [tomllib.loads(manifest.read_text())["package"]["name"] for manifest in manifests]
    settings = " ".join(f"--config profile.release.package.{crate}.opt-level=0" for crate in crates)
    target = os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target"))
    user.run(*user.pip_install(repository), CARGO_TARGET_DIR=target, MATURIN_PEP517_ARGS=settings)
    check_tour(user)


def test_a_missing_build_dependency_is_named(repository, environment):
    user = environment()
    tools = user.folder / "tools"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    done = user.attempt(*user.pip_install(repository), PATH=str(tools), LLVM_SYS_191_PREFIX=str(tools), CXX="")
    assert done.returncode != 0
    for words in ["https://rustup.rs", "apt install build-essential", "apt install llvm-19-dev"]:
        assert words in done.stdout
