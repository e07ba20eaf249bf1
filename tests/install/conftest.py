"""Clean environments outside the checkout. `install/test` names the wheel that it built in FIELDNOTE_WHEEL."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


class Environment:
    """A new virtual environment, whose commands see nothing of the one that runs the tests."""

    def __init__(self, python, folder):
        self.folder, self.python = folder, folder / "my env" / "bin" / "python"
        dropped = ("PYTHON", "VIRTUAL_ENV", "PYO3_", "JUPYTER_", "TI_", "FIELDNOTE_", "LD_LIBRARY_PATH")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        others = [part for part in os.environ["PATH"].split(os.pathsep) if Path(part) != Path(sys.executable).parent]
        self.variables["PATH"] = os.pathsep.join([str(self.python.parent), *others])
        self.variables |= {name: str(folder / name) for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR")}
        self.run(python, "-m", "venv", "--without-pip", self.python.parents[1])

    def attempt(self, *command, **variables):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=self.folder, env=self.variables | variables, **options)

    def run(self, *command, **variables):
        done = self.attempt(*command, **variables)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def pip_install(self, *arguments):
        """The command line."""
        return sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile", *arguments


def find_python(version):
    """An interpreter on the PATH, or one of pyenv's."""
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    for python in [
        sys.executable,
        shutil.which(f"python{version}"),
        *glob.glob(f"{pyenv}/versions/{version}.*/bin/python"),
    ]:
        if python and subprocess.run([python, "-V"], capture_output=True, text=True).stdout.startswith(
            f"Python {version}."
        ):
            return python
    pytest.skip(f"needs Python {version}")


@pytest.fixture(scope="session")
def wheel():
    if "FIELDNOTE_WHEEL" not in os.environ:
        pytest.skip("run install/test, or set FIELDNOTE_WHEEL")
    return Path(os.environ["FIELDNOTE_WHEEL"]).resolve()


@pytest.fixture
def environment(tmp_path):
    return lambda version=None: Environment(find_python(version) if version else sys.executable, tmp_path)
