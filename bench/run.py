"""Times the programs in this folder on fieldnote and on Taichi, and prints a Markdown table.

Each engine runs each program in a fresh process, with default options and no disk cache.
"""

import argparse
import importlib
import multiprocessing
import os
import resource
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import applications
import differentiable
import numpy as np
import simulations
import solvers
import sparse

ENGINES = ("taichi", "fieldnote")
MODULES = (simulations, applications, differentiable, solvers, sparse)
PROGRAMS = {program.__name__: program for module in MODULES for program in module.WORKLOADS}


@dataclass
class Measurement:
    first_seconds: float
    step_seconds: float
    peak_mib: float
    answer: np.ndarray


def measure(engine: str, name: str, arch: str, scale: float) -> Measurement:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Taichi prints a banner.
    ti = importlib.import_module(engine)
    ti.init(arch=getattr(ti, arch), enable_fallback=False, offline_cache=False)
    step, answer = PROGRAMS[name](ti, scale)

    def seconds_each(steps: int) -> float:
        return timeit.timeit(lambda: ([step() for _ in range(steps)], ti.sync()), number=1) / steps

    ti.sync()
    first, second = seconds_each(1), seconds_each(1)
    result = np.array(answer(), np.float64)
    batches, deadline = [], time.perf_counter() + 1
    while time.perf_counter() < deadline:
        batches.append(seconds_each(1 + int(0.02 / second)))
    return Measurement(first, min(batches), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each program's linear size")
    args = parser.parse_args()
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"

    print("| program | Taichi, ms a step | step | first step | peak MiB, Taichi and ours |\n|---|--:|--:|--:|--:|")
    gains = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in args.names:
            theirs, ours = (pool.submit(measure, engine, name, args.arch, args.scale).result() for engine in ENGINES)
            if not np.linalg.norm(ours.answer - theirs.answer) <= 0.01 * np.linalg.norm(theirs.answer):
                raise SystemExit(f"{name}: the engines' answers differ")
            step, first = theirs.step_seconds / ours.step_seconds, theirs.first_seconds / ours.first_seconds
            gains.append((step, first))
            memory = f"{theirs.peak_mib:.0f}, {ours.peak_mib:.0f}"
            print(f"| {name} | {theirs.step_seconds * 1e3:.2f} | {step:.1f}x | {first:.1f}x | {memory} |", flush=True)
    step, first = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"| geometric mean | | {step:.1f}x | {first:.1f}x | |")


if __name__ == "__main__":
    main()
