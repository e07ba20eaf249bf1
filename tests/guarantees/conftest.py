import os
import subprocess
import sys

import pytest


@pytest.fixture
def seeds():
    """Gives the seeds to run: the first `count`, unless `FIELDNOTE_SEEDS` holds a range such as `0..100000`."""
    return lambda count: range(*map(int, os.environ.get("FIELDNOTE_SEEDS", f"0..{count}").split("..")))


@pytest.fixture
def script(tmp_path):
    """Starts a script on the CPU, with its disk cache in the test's folder."""
    processes = []

    def start(text):
        path = tmp_path / f"script{len(processes)}.py"
        path.write_text(text)
        settings = {"TI_OFFLINE_CACHE": "1", "TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "cache"), "TI_ARCH": "cpu"}
        processes.append(subprocess.Popen([sys.executable, path], env=os.environ | settings))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
