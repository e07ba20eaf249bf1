"""Choosing a device, and its memory."""

import gc
import os
import subprocess
import sys

import fieldnote as ti
import pytest


def run(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TI_", "FIELDNOTE_"))}
    command = [sys.executable, "-c", f"import fieldnote as ti\n{code}"]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=60)


def test_a_missing_back_end_falls_back_with_one_line_or_raises():
    done = run("ti.init(arch=ti.metal); print(ti.cfg.arch.name)")
    assert done.stdout == "cpu\n"
    assert done.stderr.count("\n") == 1 and "no metal back end" in done.stderr
    assert "no metal back end" in run("ti.init(arch=ti.metal)", TI_ENABLE_FALLBACK="0").stderr.splitlines()[-1]


def test_a_missing_driver_is_named():
    done = run("ti.init(arch=ti.vulkan)", VK_DRIVER_FILES="/none.json", VK_ICD_FILENAMES="/none.json")
    assert done.returncode == 0 and "running on the CPU" in done.stderr and "Vulkan" in done.stderr


def test_gpu_never_means_a_software_driver():
    code = "ti.init(arch=ti.gpu); print(ti._core.describe_device(ti.cfg.arch.name).get('is_software', False))"
    assert run(code).stdout == "False\n"


def test_doctor_lists_every_back_end():
    done = subprocess.run([sys.executable, "-m", "fieldnote", "doctor"], capture_output=True, text=True, check=True)
    sections = done.stdout.split("\n\n")[1:]
    assert [section.split()[0] for section in sections] == ["cpu", "cuda", "vulkan", "opengl"]
    assert all("memory: " in section or "unavailable: " in section for section in sections)


def test_a_forked_child_is_told_why_it_has_no_device(fast_gpu):
    code = """
import os
x = ti.field(ti.i32, 4)
if os.fork() == 0:
    try:
        x[0]
    except ti.TaichiRuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(x[0])
"""
    assert run(code, TI_ARCH=fast_gpu.name).stdout.splitlines() == [
        f"{fast_gpu.name} does not survive a fork; start worker processes with the 'spawn' method",
        "0",
    ]


def test_fields_move_between_back_ends(gpu):
    x = ti.Vector.field(2, ti.i32, 5)

    @ti.kernel
    def add():
        for i in x:
            x[i] += ti.Vector([i, 1])

    add()
    ti.init(arch=ti.cpu, offline_cache=False)
    add()
    gpu()
    add()
    assert x.to_numpy().tolist() == [[3 * i, 3] for i in range(5)]


def test_the_cap_raises_after_collecting_and_lists_the_largest_fields(gpu, monkeypatch):
    gpu(device_memory_GB=10 / 1024)
    garbage = [ti.field(ti.u8, 6 << 20)]
    garbage.append(garbage)
    del garbage
    monkeypatch.setitem(globals(), "pressure", ti.field(ti.f32, (1024, 1536)))
    with pytest.raises(MemoryError, match=r"6\.0 MiB: `pressure`, f32 of shape \(1024, 1536\)"):
        ti.field(ti.u8, 6 << 20)
    assert ti.field(ti.u8, 1 << 20)[5] == 0


def test_dropped_fields_return_their_memory_and_new_ones_are_zero(gpu):
    def reserved():
        gc.collect()
        return ti._core.describe_device(gpu.name)["reserved_bytes"]

    big = ti.field(ti.u8, 150 << 20)
    with_it = reserved()
    del big
    assert with_it - reserved() >= 150 << 20
    for _ in range(3):
        small = ti.field(ti.i32, 1000)
        assert small[999] == 0
        small.fill(9)
        del small
