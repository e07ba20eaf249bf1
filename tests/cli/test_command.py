"""The `fieldnote` command."""

import json
import os
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


@pytest.fixture
def fieldnote(tmp_path):
    def run(*arguments):
        environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
        command = [sys.executable, "-m", "fieldnote", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)

    return run


def save(path, text):
    """Writes a file as an editor on Windows might."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def notebook(path, *cells):
    return save(path, nbformat.writes(new_notebook(cells=[new_markdown_cell("Title"), *map(new_code_cell, cells)])))


def test_a_script_gets_its_arguments_folder_and_exit_status(fieldnote, tmp_path):
    save(tmp_path / "my données" / "beside.py", "status = 3\n")
    code = "import sys, beside\nif __name__ == '__main__':\n\tprint(sys.argv[1:])\n\tsys.exit(beside.status)\n"
    done = fieldnote("run", save(tmp_path / "my données" / "a b.py", code), "-m", "--help", "-o", "x")
    assert (done.returncode, done.stdout) == (3, "['-m', '--help', '-o', 'x']\n")


@pytest.mark.parametrize("target", [["app/__main__.py"], ["--", "app/__main__.py"], ["app"], ["-m", "app"]])
def test_a_program_is_main_until_the_process_ends(fieldnote, tmp_path, target):
    code = """
import atexit, pickle, sys
file = open("unclosed.txt", "w")
file.write("data")
class State:
    def method(self): pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State()))) is State, sys.argv[1:]))
"""
    save(tmp_path / "app" / "__main__.py", code)
    assert fieldnote("run", *target, "--", "-o", "--").stdout == "True ['--', '-o', '--']\n"
    assert (tmp_path / "unclosed.txt").read_text() == "data"


def test_taichi_and_its_submodules_are_fieldnote_even_where_taichi_is_installed(fieldnote, tmp_path):
    save(tmp_path / "taichi" / "__init__.py", "raise SystemExit('the other Taichi was imported')\n")
    code = """
import taichi.jupyter.spec
import fieldnote.jupyter.spec
assert taichi is fieldnote and taichi.jupyter.spec is fieldnote.jupyter.spec
print(taichi.jupyter.spec.__spec__.name)
import taichi.missing
"""
    save(tmp_path / "program.py", code)
    done = fieldnote("run", "-m", "program")
    assert done.stdout == "fieldnote.jupyter.spec\n"
    assert "No module named 'taichi.missing'" in done.stderr


def test_spawned_children_get_fieldnote_too(fieldnote, tmp_path):
    code = """
import multiprocessing, taichi
def name():
    return taichi.__name__
if __name__ == '__main__':
    with multiprocessing.get_context('spawn').Pool(1) as pool:
        print(pool.apply(name))
"""
    assert fieldnote("run", save(tmp_path / "a.py", code)).stdout == "fieldnote\n"


def test_a_failed_script_shows_only_its_own_frames(fieldnote, tmp_path):
    done = fieldnote("run", save(tmp_path / "a.py", "def f():\n    1 / 0\nf()\n"))
    assert done.returncode == 1
    assert done.stderr.count("File ") == done.stderr.count('a.py", line') == 2


def test_importing_the_engine_loads_no_ipython(fieldnote, tmp_path):
    code = "import sys, fieldnote.cells as cells\nprint('IPython' in sys.modules, cells.current(), cells.label('a.py'))"
    assert fieldnote("run", save(tmp_path / "a.py", code)).stdout == "False None a.py\n"


def test_a_notebook_runs_in_its_folder_and_can_be_saved(fieldnote, tmp_path):
    path = notebook(tmp_path / "my données" / "a.ipynb", "import os, taichi\nprint(taichi.__name__)", "os.listdir()")
    before = path.read_bytes()
    done = fieldnote("run", path, "--output", "out.ipynb")
    assert (done.returncode, done.stdout) == (0, "fieldnote\n['a.ipynb']\n")
    assert nbformat.read(tmp_path / "out.ipynb", 4).cells[1].outputs[0].text == "fieldnote\n"
    assert path.read_bytes() == before


KERNEL = '''\
import taichi as ti
class Café:
\t@ti.kernel
\tdef run(self, größe: int) -> int:
\t\t"""Text that
reaches the margin."""
\t\treturn (größe *
  2) + \\
\t\t\t1
print("é", Café().run(3))
'''


def test_kernels_are_read_from_files_as_people_save_them(fieldnote, tmp_path, monkeypatch):
    assert fieldnote("run", save(tmp_path / "my données" / "a b.py", KERNEL)).stdout == "é 7\n"
    path = notebook(tmp_path / "my données" / "a b.ipynb", "\ufeff" + KERNEL.replace("\n", "\r\n"))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert fieldnote("run", path).stdout == "\\xe9 7\n"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1 / 0", "cell 2 (1 / 0) failed with ZeroDivisionError: division by zero"),
        ("os._exit(1)", "the kernel died in cell 2 (os._exit(1))"),
    ],
)
def test_a_failed_notebook_names_the_cell(fieldnote, tmp_path, cell, message):
    done = fieldnote("run", notebook(tmp_path / "a.ipynb", "import os", "", cell, "print('later')"))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].endswith(message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.py"], "no such file: missing.py"),
        (["run", "-m", "missing"], "No module named missing"),
        (["run", "broken.ipynb"], "cannot read broken.ipynb as a notebook"),
    ],
)
def test_bad_input_is_refused_in_one_line(fieldnote, tmp_path, arguments, message):
    save(tmp_path / "broken.ipynb", '{"cells": [')
    done = fieldnote(*arguments)
    assert done.returncode == 1
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


def test_install_registers_this_interpreter(fieldnote, tmp_path):
    assert fieldnote("install", "--prefix", "other").returncode == 0
    spec = json.loads((tmp_path / "other/share/jupyter/kernels/fieldnote/kernel.json").read_text())
    assert spec["argv"][0] == sys.executable
