"""Writes THIRD-PARTY-NOTICES.txt: all that is linked or embedded in the module, with the licence texts.

Crates come from the lock file, and their texts from their own sources, so the file cannot go stale.
"""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEADER = """\
Third-party notices for fieldnote

fieldnote is under the MIT licence or the Apache licence 2.0, at your choice. Its extension module contains the
software below. The numbers in brackets refer to the texts at the end. Where a component gives no text of its own,
LICENSE-MIT and LICENSE-APACHE have the terms.

- libzmq is linked statically and unmodified, under the LGPL 3 with its authors' exception for static linking. Its
  source is in the crate zeromq-src.
- The font DejaVu Sans, in the crate dejavu, is under the Bitstream Vera licence, with changes in the public domain.
- This software is based in part on the work of the Independent JPEG Group.
- The colour maps come through the crate colorous, from d3-scale-chromatic by Mike Bostock. viridis, plasma, inferno
  and magma are by Stefan van der Walt and Nathaniel Smith (CC0); cividis is by Nunez, Anderton and Renslow; turbo
  is Google's (Apache-2.0); cubehelix is Dave Green's. This product includes color specifications and designs
  developed by Cynthia Brewer (http://colorbrewer.org/). coolwarm follows Kenneth Moreland.
"""

# Each has its licence, its home, and the Debian package whose copyright file gives the text.
NATIVE = {
    "LLVM 19": ("Apache-2.0 WITH LLVM-exception", "https://llvm.org", "llvm-19-dev"),
    "libffi": ("MIT", "https://sourceware.org/libffi", "libffi-dev"),
    "Zstandard": ("BSD-3-Clause", "https://facebook.github.io/zstd", "libzstd-dev"),
    "Rust's standard library": ("MIT OR Apache-2.0", "https://www.rust-lang.org", None),
}
_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?(?<!\.rs)", re.IGNORECASE)

Component = tuple[str, list[Path]]


def _crates() -> Iterator[dict[str, Any]]:
    """The crates whose code may end up in the module."""
    command = ["cargo", "metadata", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"]
    metadata = json.loads(subprocess.check_output(command))
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    reached = [id for id, package in packages.items() if package["name"] == "fieldnote-python"]
    for id in reached:
        for edge in edges[id]:
            package = packages[edge["pkg"]]
            # By convention, a `-src` crate is a build dependency that holds a native library.
            is_linked = any(kind["kind"] is None for kind in edge["dep_kinds"]) or package["name"].endswith("-src")
            is_macro = any("proc-macro" in target["kind"] for target in package["targets"])
            if is_linked and not is_macro and edge["pkg"] not in reached:
                reached.append(edge["pkg"])
    return (packages[id] for id in sorted(reached) if packages[id]["source"])


def _components() -> Iterator[Component]:
    """A line about each, and its licence files."""
    for name, (licence, home, package) in NATIVE.items():
        yield f"{name}: {licence}, {home}", list(Path("/usr/share/doc").glob(f"{package}/copyright")) if package else []
    for crate in _crates():
        files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
        about = filter(None, [crate["license"], *crate["authors"], crate["repository"]])
        texts = [file for file in files if _LICENCE_FILE.fullmatch(file.name) and file.is_file()]
        yield f"{crate['name']} {crate['version']}: {', '.join(about)}", texts


def write() -> None:
    numbers: dict[str, int] = defaultdict(lambda: len(numbers) + 1)
    parts = [HEADER]
    for line, files in _components():
        own = sorted({numbers[file.read_text("utf-8", "replace").strip()] for file in files})
        parts.append(f"{line} {own}" if own else line)
    parts += [f"\n{f' [{number}] '.center(80, '=')}\n\n{text}" for text, number in numbers.items()]
    Path("THIRD-PARTY-NOTICES.txt").write_text("\n".join(parts) + "\n", "utf-8")
