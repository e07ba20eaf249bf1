"""The kernelspec, which tells Jupyter how to start the kernel."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any


def kernelspec(python: str = sys.executable) -> dict[str, Any]:
    """The contents of kernel.json. With -P, a file beside the notebook cannot replace a module the kernel needs."""
    return {
        "argv": [python, "-P", "-m", "fieldnote_launcher", "-f", "{connection_file}"],
        "display_name": "Python (fieldnote)",
        "language": "python",
        "kernel_protocol_version": "5.4",
        "metadata": {"debugger": False},
    }


def install(prefix: str | None = None) -> Path:
    """Registers this environment's kernel with the Jupyter under `prefix`, or with all of the user's."""
    from jupyter_core.paths import jupyter_data_dir

    data = Path(prefix, "share", "jupyter") if prefix else Path(jupyter_data_dir())
    folder = data / "kernels" / "fieldnote"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(kernelspec(), indent=2) + "\n", encoding="utf-8")
    shutil.copy(Path(__file__).with_name("logo-svg.svg"), folder)
    return folder
