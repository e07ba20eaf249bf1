"""`fieldnote run X.ipynb`."""

import io
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from .spec import kernelspec


class _Manager(AsyncKernelManager):
    """Starts this environment's kernel, whatever the notebook names and whether or not it is registered."""

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(**kernelspec())


class _Client(NotebookClient):
    """Prints text as it comes, and remembers which cell is running."""

    running: int | None = None

    def on_cell_start(self, cell: Any, cell_index: int) -> None:  # type: ignore[override]
        self.running = cell_index

    def output(self, outs: list[Any], msg: dict[str, Any], display_id: str | None, cell_index: int) -> Any:
        content = msg["content"]
        if msg["msg_type"] == "stream":
            print(content["text"], end="", file=getattr(sys, content["name"]), flush=True)
        elif msg["msg_type"] == "error":
            text = "\n".join(content["traceback"])
            print(text if sys.stderr.isatty() else re.sub(r"\x1b\[[\d;]*m", "", text), file=sys.stderr)
        elif "text/plain" in content.get("data", ()):
            print(content["data"]["text/plain"], flush=True)
        return super().output(outs, msg, display_id, cell_index)

    def place(self) -> str:
        """The running cell, counting code cells from 1 as the notebook's prompts do."""
        if self.running is None:
            return "start-up"
        cells = self.nb.cells[: self.running + 1]
        number = sum(cell.cell_type == "code" and bool(cell.source.strip()) for cell in cells)
        return f"cell {number} ({cells[-1].source.strip().partition(chr(10))[0][:60]})"


def run(path: Path, output: Path | None) -> None:
    """Runs every cell, in the notebook's folder. Exits with a message at the first that fails."""
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise SystemExit(f"fieldnote: cannot read {path} as a notebook: {error}") from None
    if output and not output.parent.is_dir():
        raise SystemExit(f"fieldnote: cannot write {output}: no such folder")
    # A terminal that lacks a character is no reason to stop the run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    resources = {"metadata": {"path": str(path.resolve().parent)}}
    client = _Client(notebook, kernel_name="fieldnote", kernel_manager_class=_Manager, resources=resources)
    try:
        client.execute()
    except CellExecutionError as error:
        summary = f"{error.ename}: {error.evalue}".strip().partition("\n")[0]
        raise SystemExit(f"fieldnote: {path}: {client.place()} failed with {summary}") from None
    except DeadKernelError:
        raise SystemExit(f"fieldnote: {path}: the kernel died in {client.place()}") from None
    finally:
        if output:
            nbformat.write(notebook, output)
