"""What cells define reaches another process, which has neither the cells nor the name `taichi`."""

import subprocess
import sys

import pytest

DEFINITIONS = [
    """\
import cloudpickle, taichi as ti
from taichi.math import vec2
n, x = 4, ti.field(float, 4, needs_grad=True)
loss = ti.field(float, (), needs_grad=True)
x.fill(2)""",
    """\
password = "not for the worker"
@ti.func
def power(value, by=2):
    return value ** by
def plain(value):
    return value + 1 if value > 0 else 0
helpers = {
    "halve": lambda value: value / 2 if value > 0 else 0,
}""",
    """\
@ti.kernel
def energy():
    for i in range(n):
        loss[None] += helpers["halve"](plain(power(x[i])))
@ti.real_func
def factorial(k: int) -> int:
    if k < 2:
        return 1
    return k * factorial(k - 1)
@ti.dataclass
class Ball:
    at: vec2
    radius: float
    @ti.func
    def grown(self):
        return Ball(self.at, self.radius * factorial(3))
@ti.data_oriented
class Box:
    def __init__(self):
        self.balls = Ball.field(shape=2)
        self.balls.radius.fill(1)
    @ti.func
    def size(self, i):
        return self.balls[i].grown().radius
    @ti.kernel
    def total(self) -> float:
        return self.size(0) + self.size(1)
box = Box()""",
    """\
def gradient():
    with ti.ad.Tape(loss):
        energy()
    return loss[None], x.grad[0]
def edited():
    global n
    n = 1
    return gradient()
def nested():
    scale = 3
    @ti.kernel
    def inner(k: int) -> int:
        return scale * factorial(k)
    return inner(4)
@ti.kernel
def faulty():
    x[n] = 1""",
]
# The pickle is sent on once more, as Dask's scheduler does.
WORKER = """\
import cloudpickle, pickle, sys
print(pickle.loads(cloudpickle.dumps(pickle.load(open(sys.argv[1], "rb"))))())
assert "taichi" not in sys.modules
"""


@pytest.fixture
def send(kernel, tmp_path):
    for cell in DEFINITIONS:
        kernel.run(cell)

    def send(expression):
        file = tmp_path / "sent"
        kernel.run(f"with open({str(file)!r}, 'wb') as file: cloudpickle.dump({expression}, file)")
        assert b"not for the worker" not in file.read_bytes()
        return subprocess.run([sys.executable, "-c", WORKER, file], capture_output=True, text=True)

    return send


@pytest.mark.parametrize(
    ("expression", "printed"),
    [("lambda: (gradient(), edited())", "((10.0, 2.0), (2.5, 2.0))"), ("nested", "72"), ("box.total", "12.0")],
)
def test_a_worker_runs_it(send, expression, printed):
    done = send(expression)
    assert (done.stdout.strip(), done.stderr) == (printed, "")


def test_a_fault_on_a_worker_names_its_line(send):
    error = send("faulty").stderr
    assert "OutOfBoundsError" in error and "line 17, in faulty" in error
