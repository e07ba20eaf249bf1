"""Heat flow on a grid that is split into strips, one for each MPI rank.

    mpiexec -n 4 python examples/mpi_heat.py --output heat.npy

Each strip has a halo: one more row at either end, which holds the neighbour's edge. MPI reads and writes those rows in
the fields' own memory, through NumPy views. The result is the same, to the last bit, on any number of ranks.
"""

import argparse

import fieldnote as ti
import numpy as np
from mpi4py import MPI

parser = argparse.ArgumentParser(description="Heat flow on a grid that is split across MPI ranks.")
parser.add_argument("--size", type=int, default=1024, help="cells along each side")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--output", help="a .npy file for the result")
options = parser.parse_args()

world, n = MPI.COMM_WORLD, options.size
if n < world.size:
    parser.error(f"{world.size} ranks need a size of at least {world.size}")
# One core for each rank. With one rank on each machine, leave this option out.
ti.init(arch=ti.cpu, cpu_max_num_threads=1)

bounds = [n * rank // world.size for rank in range(world.size + 1)]
first, end = bounds[world.rank], bounds[world.rank + 1]
below, above = (world.rank - 1) % world.size, (world.rank + 1) % world.size

# With an offset, kernels use the whole grid's indices.
heat, spare = (ti.field(ti.f64, (end - first + 2, n), offset=(first - 1, 0)) for _ in range(2))


@ti.kernel
def start():
    for i, j in ti.ndrange((first, end), n):
        heat[i, j] = 1 if abs(i - n // 2) + abs(j - n // 3) < n // 2 else 0


@ti.kernel
def step(old: ti.template(), new: ti.template()):
    for i, j in ti.ndrange((first, end), n):
        new[i, j] = (old[i, j] * 4 + old[i - 1, j] + old[i + 1, j] + old[i, (j - 1) % n] + old[i, (j + 1) % n]) / 8


def exchange_halos(field):
    rows = np.asarray(field)  # a view
    world.Sendrecv(rows[-2], dest=above, recvbuf=rows[0], source=below)
    world.Sendrecv(rows[1], dest=below, recvbuf=rows[-1], source=above)


start()
for _ in range(options.steps):
    exchange_halos(heat)
    step(heat, spare)
    heat, spare = spare, heat

whole = np.empty((n, n)) if world.rank == 0 else None
world.Gatherv(np.ascontiguousarray(np.asarray(heat)[1:-1]), (whole, np.diff(bounds) * n))
if world.rank == 0:
    print(f"{world.size} ranks: total heat {whole.sum():.3f}, hottest cell {whole.max():.6f}")
    if options.output:
        np.save(options.output, whole)
