"""Fields and kernels across the cells of a real kernel."""

MODEL = """
import taichi as ti
dt = 0.5
heat = ti.field(ti.f32, (16, 16))
@ti.kernel
def warm():
    for i, j in heat:
        heat[i, j] += dt
warm()
"""


def test_tables_say_what_lives_and_what_was_rebuilt(start_kernel):
    kernel = start_kernel()
    for cell in (MODEL, "heat", "dt = 2.0", "warm()"):
        kernel.run(cell)
    assert kernel.run("%kernels").value.splitlines()[1].split()[:5] == ["warm", "cell", "1", "2", "2"]
    assert "dt changed in cell 3" in kernel.run("%kernels").value
    assert kernel.run("%fields").value.splitlines()[1].split() == "heat f32 (16, 16) cpu 1.0 KiB cell 1".split()
    kernel.run(MODEL)
    assert kernel.run("%fields").value.endswith("cell 8\n1 field, 1.0 KiB")


def test_errors_show_the_cell_and_line(start_kernel):
    kernel = start_kernel()
    kernel.run(MODEL.strip())
    kernel.run("@ti.kernel\ndef poke(i: int):\n    heat[i, 0] = dtt")
    assert '"cell 2", line 3' in kernel.attempt("poke(16)").traceback
    shown = kernel.attempt("dtt = 1\npoke(16)").traceback
    assert "index (16, 0) is outside shape (16, 16) of `heat`" in shown
    assert "cell 2, line 3" in shown
    assert kernel.run("poke(3); heat[3, 0] + heat[0, 0]").value == "1.5"
