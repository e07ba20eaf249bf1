"""Backward passes that the user drives, with `kernel.grad` or `grad_replaced`: right, or refused."""

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("error")
STEPS = 4


@ti.kernel
def sine(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = ti.sin(source[i])


@ti.kernel
def total(field: ti.template(), loss: ti.template()):
    for i in field:
        loss[None] += field[i] ** 2


@pytest.fixture
def y():
    return ti.field(float, 20, needs_grad=True)


class Simulation:
    """Keeps each step in its own slice, and shares one grid among all."""

    def __init__(self):
        self.path = ti.field(float, (STEPS + 1, 4), needs_grad=True)
        self.grid = ti.field(float, 4, needs_grad=True)
        self.loss = ti.field(float, (), needs_grad=True)
        self.path.fill(0.9)
        # Each step squares twice.
        self.slope = 4**STEPS * 0.9 ** (4**STEPS - 1)

    @ti.kernel
    def clear(self):
        for i in self.grid:
            self.grid[i], self.grid.grad[i] = 0, 0

    @ti.kernel
    def scatter(self, t: int):
        for i in self.grid:
            self.grid[(i + 1) % 4] += self.path[t, i] ** 2

    @ti.kernel
    def gather(self, t: int):
        for i in self.grid:
            self.path[t + 1, i] = self.grid[(i + 1) % 4] ** 2

    @ti.kernel
    def finish(self):
        self.loss[None] += self.path[STEPS, 0]

    def forward(self, t):
        self.clear()
        self.scatter(t)
        self.gather(t)

    def backward(self, t, recompute):
        if recompute:
            self.clear()
            self.scatter(t)
        self.gather.grad(t)
        self.scatter.grad(t)

    def by_hand(self, recompute):
        for t in range(STEPS):
            self.forward(t)
        self.path.grad[STEPS, 0] = 1
        for t in reversed(range(STEPS)):
            self.backward(t, recompute)

    def by_tape(self, recompute):
        step = ti.ad.grad_replaced(lambda t: self.forward(t))
        ti.ad.grad_for(step)(lambda t: self.backward(t, recompute))
        with ti.ad.Tape(self.loss):
            for t in range(STEPS):
                step(t)
            self.finish()


@pytest.mark.parametrize("run", [Simulation.by_hand, Simulation.by_tape])
def test_a_shared_grid_must_be_computed_again(run):
    simulation = Simulation()
    run(simulation, recompute=True)
    assert simulation.path.grad[0, 0] == pytest.approx(simulation.slope)
    with pytest.raises(ti.ad.GradientError, match=r"(?s)`self\.grid`.*overwritten"):
        run(Simulation(), recompute=False)


@pytest.mark.parametrize("overwrite", ["element", "fill", "from_numpy", "kernel"])
def test_a_gradient_after_its_input_changed_is_refused(x, y, overwrite):
    sine(x, y)
    {
        "element": lambda: x.__setitem__(7, 2.0),
        "fill": lambda: x.fill(2),
        "from_numpy": lambda: x.from_numpy(np.ones(20)),
        "kernel": lambda: sine(y, x),
    }[overwrite]()
    y.grad.fill(1)
    with pytest.raises(ti.ad.GradientError, match=r"(?s)ti\.sin\(source\[i\]\).*have been overwritten"):
        sine.grad(x, y)
    assert not x.grad.to_numpy().any()
    sine(x, y)
    sine.grad(x, y)
    np.testing.assert_allclose(x.grad.to_numpy(), np.cos(x.to_numpy()))


def test_a_parameter_or_an_ndarray_that_changed_is_noticed_too():
    a, gain = ti.ndarray(float, 5, needs_grad=True), ti.field(float, ())
    b = ti.ndarray(float, 5, needs_grad=True)

    @ti.kernel
    def scale(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in source:
            target[i] = gain[None] * source[i] ** 2

    for changed in (gain, a):
        scale(a, b)
        changed.fill(3)
        with pytest.raises(ti.ad.GradientError, match="from Python"):
            scale.grad(a, b)


def test_one_forward_pass_serves_many_backward_ones(x, y, loss):
    sine(x, y)
    x.fill(0.5)
    sine(x, y)
    total(y, loss)
    for seed in (1, 2):
        x.grad.fill(0)
        loss.grad[None] = seed
        total.grad(y, loss)
        sine.grad(x, y)
        assert x.grad[3] == pytest.approx(seed * np.sin(1))


def test_an_overwrite_that_is_not_certain_is_a_warning(x, y):
    @ti.kernel
    def poke(at: ti.types.ndarray()):
        x[at[0]] = 0

    sine(x, y)
    poke(np.array([3], np.int32))
    with pytest.warns(UserWarning, match="may have been overwritten"):
        sine.grad(x, y)


def test_a_field_without_a_gradient_between_two_kernels_is_refused(x, loss):
    between = ti.field(float, 20)
    sine(x, between)
    total(between, loss)
    loss.grad[None] = 1
    total.grad(between, loss)
    with pytest.raises(ti.ad.GradientError, match="lacks needs_grad=True"):
        sine.grad(x, between)


def test_replaced_functions_see_their_inputs_as_they_were(x, y, loss):
    step = ti.ad.grad_replaced(lambda source, target: sine(source, target))
    ti.ad.grad_for(step)(sine.grad)
    with ti.ad.Tape(loss, grad_check=[x]):
        for _ in range(2):
            step(x, y)
            step(y, x)
        total(x, loss)
    assert x.grad.to_numpy().all()


def test_a_replaced_function_may_work_in_numpy_and_in_place(x, y, loss):
    @ti.ad.grad_replaced
    def grow():
        y.from_numpy(np.exp(y.to_numpy()))

    @ti.ad.grad_for(grow)
    def _():
        y.grad.from_numpy(y.grad.to_numpy() * y.to_numpy())

    with ti.ad.Tape(loss, grad_check=[x]):
        sine(x, y)
        grow()
        grow()
        total(y, loss)
    assert x.grad.to_numpy().all()


def test_an_overwrite_inside_one_replaced_function_is_refused(x, y, loss):
    @ti.ad.grad_replaced
    def both():
        sine(x, y)
        sine(y, x)

    @ti.ad.grad_for(both)
    def _():
        sine.grad(y, x)
        sine.grad(x, y)

    with pytest.raises(ti.ad.GradientError, match="have been overwritten"), ti.ad.Tape(loss):
        both()
        total(x, loss)


def test_a_replaced_function_says_where_it_cannot_pass_a_gradient_on(x, loss):
    between, step = ti.field(float, 20), ti.ad.grad_replaced(lambda: sine(x, between))
    ti.ad.grad_for(step)(lambda: None)
    with pytest.warns(UserWarning, match="counts as a constant"), ti.ad.Tape(loss):
        step()
        total(between, loss)


def test_every_element_that_python_writes_is_noticed(loss):
    a, b = ti.field(float, 20_000, needs_grad=True), ti.field(float, 20_000, needs_grad=True)

    @ti.kernel
    def pick():
        loss[None] += a[101] ** 2

    def differentiate_after_writing(stride):
        a.fill(3)
        pick()
        for i in range(0, 20_000, stride):
            a[i] = b[i] = 0
        loss.grad[None] = 1
        pick.grad()

    differentiate_after_writing(stride=2)
    assert a.grad[101] == 6
    with pytest.raises(ti.ad.GradientError, match="from Python"):
        differentiate_after_writing(stride=1)


def test_an_input_that_python_reads_by_element_is_kept(loss):
    a, pair = ti.field(float, (), needs_grad=True), ti.Vector.field(2, float, ())
    a[None], pair[None] = 3, [1, 2]

    @ti.ad.grad_replaced
    def power():
        loss[None] = pair[None].y * a[None] ** 2

    @ti.ad.grad_for(power)
    def _():
        a.grad[None] += pair[None].y * 2 * a[None] * loss.grad[None]

    with ti.ad.Tape(loss):
        power()
        a[None], pair[None] = 100, [0, 0]
    assert (a.grad[None], a[None]) == (12, 100)


@pytest.mark.parametrize("read", ["element", "to_numpy", "view", "copy", "recomputed"])
def test_python_cannot_read_a_lost_output(x, loss, read):
    out, spare = ti.Vector.field(1, float, 1, needs_grad=True), ti.Vector.field(1, float, 1)

    @ti.ad.grad_replaced
    def grow(i):
        out[0][0] = np.exp(x[i])

    @ti.ad.grad_for(grow)
    def _(i):
        if read == "recomputed":
            out[0][0] = np.exp(x[i])
        if read == "copy":
            spare.copy_from(out)
        seen = {"to_numpy": out.to_numpy, "view": out.__array__, "copy": spare.to_numpy}.get(read, lambda: out)()
        x.grad[i] += seen[0][0] * out.grad[0][0]
        out.grad.fill(0)

    @ti.kernel
    def add():
        loss[None] += out[0][0]

    def run():
        with ti.ad.Tape(loss):
            for i in range(2):
                grow(i)
                add()

    if read == "recomputed":
        run()
        np.testing.assert_allclose(x.grad.to_numpy()[:2], np.exp(x.to_numpy()[:2]))
    else:
        with pytest.raises(ti.ad.GradientError, match="Compute them again"):
            run()


@pytest.mark.parametrize("is_first", [False, True])
def test_a_gradient_may_use_any_field_as_scratch(x, y, loss, is_first):
    other, tally = ti.field(float, 20, needs_grad=True), ti.field(int, ())
    step = ti.ad.grad_replaced(lambda: sine(x, other))

    @ti.ad.grad_for(step)
    def _():
        y.fill(0)
        y[3] = 1
        tally[None] += 1
        sine.grad(x, other)

    with ti.ad.Tape(loss):
        if is_first:
            step()
        sine(x, y)
        total(y, loss)
        if not is_first:
            step()
    np.testing.assert_allclose(x.grad.to_numpy(), np.sin(2 * x.to_numpy()))
    np.testing.assert_allclose(y.to_numpy(), np.sin(x.to_numpy()))
    assert tally[None] == 1
