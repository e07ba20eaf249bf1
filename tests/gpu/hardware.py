"""Everything that needs a real GPU: the suite on CUDA, Vulkan and OpenGL, then timings.

    python tests/gpu/hardware.py [ARCH ...]

It needs the installed wheel, NumPy and pytest, and no network. CuPy and Numba-CUDA are timed too if they are there. The
exit status reflects the suite and the results' correctness, never the speed.
"""

import argparse
import ctypes
import importlib.util
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import fieldnote as ti
import numpy as np

TESTS = Path(__file__).resolve().parents[1]
SUITE = ["gpu", "language", "library", "extras/test_simt.py", "sparse", "autodiff"]
SUITE_SECONDS, TIMING_SECONDS = 280, 35
PEERS = ["cupy", "numba"]

CUPY_SOURCE = r"""
extern "C" __global__ void diffuse(const float* a, float* b, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x + 1, at = (blockIdx.y + 1) * n + j;
    if (j < n - 1) b[at] = 0.2f * (a[at] + a[at - n] + a[at + n] + a[at - 1] + a[at + 1]);
}
extern "C" __global__ void scatter(const int* cells, float* grid, int count, int n) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    for (int k = 0; k < 9 && p < count; k++) atomicAdd(grid + cells[p] + k / 3 * n + k % 3, 1.0f);
}
"""


def seconds(step, sync, repeats):
    """The best time of one step, with the wait for the device and without it."""
    step()
    best = []
    for _ in range(3):
        sync()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        queued = time.perf_counter()
        sync()
        best.append([time.perf_counter() - start, queued - start])
    return np.min(best, axis=0) / repeats


def report(name, side, particles, steps, sync, repeats):
    """The steps are a copy, a stencil, a reduction, a scatter and a launch, then any other ways to copy."""
    copy, stencil, reduction, scatter, *copies = (seconds(step, sync, repeats)[0] for step in steps[:4] + steps[5:])
    whole, host = seconds(steps[4], sync, 10 * repeats)
    size, best = 4 * side * side, min([copy, *copies])
    print(
        f"{name:8} best copy {2 * size / best / 1e9:.1f} GB/s | copy {best / copy:.0%} of it"
        f" | stencil {best / stencil:.0%} | reduction {best / 2 / reduction:.0%}"
        f" | scatter {particles / scatter / 1e6:.0f} M particles/s"
        f" | launch {host * 1e6:.1f} us on the host, {whole * 1e6:.1f} us in all",
        flush=True,
    )


def driver_copy(size):
    """A step in which NVIDIA's driver copies this many bytes on the default stream, and a wait for that stream."""
    cuda, context, ends = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), [ctypes.c_uint64(), ctypes.c_uint64()]

    def call(name, *arguments):
        assert getattr(cuda, name)(*arguments) == 0, name

    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
    for end in ends:
        call("cuMemAlloc_v2", ctypes.byref(end), ctypes.c_size_t(size))
    return lambda: call("cuMemcpyDtoDAsync_v2", *ends, ctypes.c_size_t(size), None), lambda: call("cuCtxSynchronize")


def particle_cells(particles):
    corners = np.random.default_rng(0).integers(0, 510, (2, particles), dtype=np.int32)
    return corners[0] * 512 + corners[1]


def time_fieldnote(arch, side, particles, repeats):
    ti.init(arch=getattr(ti, arch), enable_fallback=False)
    a, b, total = ti.field(ti.f32, (side, side)), ti.field(ti.f32, (side, side)), ti.field(ti.f32, ())
    cells, grid = ti.field(ti.i32, particles), ti.field(ti.f32, 512 * 512)
    a.fill(1)
    cells.from_numpy(particle_cells(particles))

    @ti.kernel
    def copy():
        for i, j in a:
            b[i, j] = a[i, j]

    @ti.kernel
    def diffuse():
        for i, j in ti.ndrange((1, side - 1), (1, side - 1)):
            b[i, j] = 0.2 * (a[i, j] + a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])

    @ti.kernel
    def add_up():
        for i, j in a:
            total[None] += a[i, j]

    @ti.kernel
    def scatter():
        for p in cells:
            for di, dj in ti.static(ti.ndrange(3, 3)):
                grid[cells[p] + di * 512 + dj] += 1

    @ti.kernel
    def touch(value: ti.f32):
        total[None] = value

    diffuse(), add_up(), scatter()
    assert abs(b[side - 2, 1] - 1) < 1e-6 and abs(total[None] / side**2 - 1) < 1e-4
    assert grid.to_numpy().sum(dtype=float) == 9 * particles
    steps, wait = [copy, diffuse, add_up, scatter, lambda: touch(1)], ti.sync
    if arch == "cuda":
        other_copy, wait = driver_copy(4 * side * side)
        steps.append(other_copy)
    report(arch, side, particles, steps, wait, repeats)
    ti.sync()


def time_cupy(side, particles, repeats):
    import cupy

    module = cupy.RawModule(code=CUPY_SOURCE)
    diffuse, scatter = module.get_function("diffuse"), module.get_function("scatter")
    a, b, one = cupy.ones((side, side), "f4"), cupy.zeros((side, side), "f4"), cupy.zeros(1, "f4")
    cells, grid = cupy.asarray(particle_cells(particles)), cupy.zeros(512 * 512, "f4")
    steps = [
        lambda: cupy.copyto(b, a),
        lambda: diffuse((side // 256 + 1, side - 2), (256,), (a, b, np.int32(side))),
        a.sum,
        lambda: scatter((particles // 256 + 1,), (256,), (cells, grid, np.int32(particles), np.int32(512))),
        lambda: one.fill(1),
    ]
    report("CuPy", side, particles, steps, cupy.cuda.Device().synchronize, repeats)


def time_numba(side, particles, repeats):
    from numba import cuda, float32

    @cuda.jit
    def diffuse(a, b):
        j, i = cuda.grid(2)
        if 0 < i < side - 1 and 0 < j < side - 1:
            b[i, j] = float32(0.2) * (a[i, j] + a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])

    @cuda.jit
    def add_up(flat, total):
        parts, part = cuda.shared.array(256, float32), float32(0)
        for at in range(cuda.grid(1), flat.size, cuda.gridsize(1)):
            part += flat[at]
        parts[cuda.threadIdx.x] = part
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            for lane in range(1, 256):
                part += parts[lane]
            cuda.atomic.add(total, 0, part)

    @cuda.jit
    def scatter(cells, grid):
        p = cuda.grid(1)
        if p < cells.size:
            for k in range(9):
                cuda.atomic.add(grid, cells[p] + k // 3 * 512 + k % 3, float32(1))

    @cuda.jit
    def touch(total):
        total[0] = 1

    a, b = (cuda.to_device(np.ones((side, side), "f4")) for _ in range(2))
    flat, total = a.reshape(side * side), cuda.to_device(np.zeros(1, "f4"))
    cells, grid = cuda.to_device(particle_cells(particles)), cuda.to_device(np.zeros(512 * 512, "f4"))
    steps = [
        lambda: b.copy_to_device(a),
        lambda: diffuse[(side // 256 + 1, side), (256, 1)](a, b),
        lambda: add_up[side // 8, 256](flat, total),
        lambda: scatter[particles // 256 + 1, 256](cells, grid),
        lambda: touch[1, 1](total),
    ]
    report("Numba", side, particles, steps, cuda.synchronize, repeats)


def time_one(name, is_small):
    is_small = is_small or (name not in PEERS and ti._core.describe_device(name)["is_software"])
    sizes = (16, 500, 1) if is_small else (8192, 1 << 23, 20)
    {"cupy": time_cupy, "numba": time_numba}.get(name, partial(time_fieldnote, name))(*sizes)


def finish(process, deadline):
    try:
        return process.communicate(timeout=max(deadline - time.monotonic(), 1))[0]
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()[0] + "\nran out of time"


def start(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, *arguments], env=os.environ | variables, text=True, **pipes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archs", nargs="*", default=["cuda", "vulkan", "opengl"])
    parser.add_argument("--no-suite", action="store_true", help="only the timings")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which only show that the timings run")
    parser.add_argument("--time", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        return time_one(options.time, options.small)

    subprocess.run([sys.executable, "-m", "fieldnote", "doctor"], check=True)
    pytest = ["-m", "pytest", "-q", "--import-mode=importlib", "-p", "no:cacheprovider", *(TESTS / it for it in SUITE)]
    suites = {arch: start(*pytest, FIELDNOTE_TEST_ARCHS=arch) for arch in options.archs if not options.no_suite}
    deadline = time.monotonic() + SUITE_SECONDS
    for arch, process in suites.items():
        print(f"\n{arch}:", *finish(process, deadline).splitlines()[-25:], sep="\n  ", flush=True)

    print("\nTargets on an H100: 85% of the copy's bandwidth, and 4 us on the host for a launch.")
    failed = any(process.returncode for process in suites.values())
    peers = [name for name in PEERS if "cuda" in options.archs and importlib.util.find_spec(name)]
    for name in options.archs + peers:
        process = start(__file__, "--time", name, *["--small"] * options.small)
        output = finish(process, time.monotonic() + TIMING_SECONDS)
        is_idle_peer = name in peers and process.returncode
        print(f"{name:8} cannot be timed: {output.strip().splitlines()[-1]}" if is_idle_peer else output.rstrip())
        failed |= name not in peers and process.returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
