"""The tools that run notebooks unattended."""

import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook


@pytest.fixture
def tool(jupyter_home, tmp_path):
    cells = [
        new_code_cell("n = 2", metadata={"tags": ["parameters"]}),
        new_code_cell("import taichi\nprint(taichi.__name__, n * 21)"),
    ]
    kernelspec = {"name": "fieldnote", "display_name": "fieldnote", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), tmp_path / "in.ipynb")

    def run(*command):
        done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_nbconvert(tool):
    assert "fieldnote 42" in tool("nbconvert", "--execute", "--to", "markdown", "--stdout", "in.ipynb")


def test_papermill(tool):
    assert "fieldnote 63" in tool("papermill", "in.ipynb", "-", "-p", "n", "3")


def test_nbmake(tool):
    assert "1 passed" in tool("pytest", "--nbmake", "in.ipynb")
