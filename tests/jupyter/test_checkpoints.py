"""`%checkpoint` and `%restore` across two kernels."""

MODEL = """
import taichi as ti
heat = ti.field(ti.f32, 4)
@ti.kernel
def stir():
    for i in heat:
        heat[i] += ti.random()
"""


def test_another_kernel_continues_the_run(start_kernel, tmp_path):
    first, second, path = start_kernel(), start_kernel(), tmp_path / "my state.npz"
    first.run(MODEL + "stir()\nti.field(ti.i32, 2)")
    first.run(f"%checkpoint {path}  # a comment")
    second.run(MODEL)
    assert "No such file" in second.attempt(f"%restore {path}.old").traceback
    second.run(f'%restore "{path}"')
    assert "_1" not in second.run("%fields").value
    step = "stir(); heat.to_numpy().tolist()"
    assert second.run(step).value == first.run(step).value
