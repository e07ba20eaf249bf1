"""The MPI example, on real ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs MPI")

EXAMPLE = Path(__file__).parents[2] / "examples" / "mpi_heat.py"
SIZE, STEPS = 101, 60
# Lets Open MPI run as root and on fewer cores than ranks, and keeps it to this machine.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def run(ranks, folder):
    output = folder / f"{ranks}.npy"
    program = [sys.executable, EXAMPLE, f"--size={SIZE}", f"--steps={STEPS}", f"--output={output}"]
    printed = subprocess.check_output(
        ["mpiexec", "-n", str(ranks), *program], env=os.environ | OPEN_MPI, text=True, timeout=300
    )
    assert printed.startswith(f"{ranks} ranks")
    return np.load(output)


def test_a_split_grid_gives_what_one_process_does(tmp_path):
    i, j = np.indices((SIZE, SIZE))
    expected = (abs(i - SIZE // 2) + abs(j - SIZE // 3) < SIZE // 2).astype(float)
    for _ in range(STEPS):
        expected = (4 * expected + sum(np.roll(expected, by, axis) for by in (1, -1) for axis in (0, 1))) / 8

    alone = run(1, tmp_path)
    np.testing.assert_allclose(alone, expected, rtol=1e-12)
    np.testing.assert_array_equal(run(3, tmp_path), alone)
