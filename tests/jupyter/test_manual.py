"""Runs the manual's samples, and follows its links.

A page's `python` blocks run in order, as the cells of one notebook that has imported `ti`, `np` and `fieldnote`. A block
inside an HTML comment runs too, so that is the place for what a sample needs and the reader does not.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text("utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
SAMPLE = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if SAMPLE.search(text)])
def test_samples(page, start_kernel, monkeypatch):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "3")
    kernel = start_kernel()
    kernel.run("import fieldnote, numpy as np, taichi as ti")
    for sample in SAMPLE.findall(PAGES[page]):
        kernel.run(textwrap.dedent(sample), allow_stdin=False)


def test_links_lead_to_files():
    links = [
        (page, to)
        for page, text in PAGES.items()
        for to in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", SAMPLE.sub("", text))
    ]
    assert len(links) > 20
    assert [(page, to) for page, to in links if not (ROOT / page).parent.joinpath(to).exists()] == []


def test_the_workflow_runs_every_notebook_and_fails_with_one(jupyter_home, tmp_path):
    step = yaml.safe_load((ROOT / "examples" / "notebooks.yml").read_text())["jobs"]["run"]["steps"][-1]["run"]
    for name, code in {"a bad one": "1 / 0", "the next": "print(6 * 7)"}.items():
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), tmp_path / f"{name}.ipynb")
    script = f"git init -q && git add . && {step.replace('fieldnote run', 'python -m fieldnote run')}"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        script, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode and done.stdout == "42\n"
    assert "a bad one.ipynb: cell 1" in done.stderr
