"""Tapes: values that are overwritten, fields with no gradient, and gradients that the user gives."""

import weakref

import fieldnote as ti
import numpy as np
import pytest


@ti.kernel
def score(field: ti.template(), loss: ti.template()):
    for i in field:
        loss[None] += field[i] ** 3


@ti.kernel
def wave(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = ti.sin(source[i]) * source[(i + 1) % 20] + 0.5


@ti.kernel
def square(field: ti.template()):
    for i in field:
        field[i] *= field[i]


def test_steps_in_place_through_fields_without_gradients(x, loss, check):
    v, spare = ti.Vector.field(2, float, 20), ti.field(float, 20)

    @ti.kernel
    def step():
        for i in x:
            v[i] += x[i]
            v[i] *= ti.cos(v[i][0])
            if v[i][1] > 0.5:
                v[i][1] *= v[i][0]
            x[i] += 0.1 * v[i].norm()

    def program():
        for _ in range(3):
            step()
            wave(x, spare)
            x.copy_from(spare)
        score(x, loss)

    with pytest.warns(UserWarning, match="the derivative passes through"):
        check(program, [v])


def test_python_may_overwrite_what_the_gradient_needs(x, loss, check):
    gain, y, weights = ti.field(float, 2), ti.field(float, 20, needs_grad=True, needs_dual=True), np.zeros(20)

    @ti.kernel
    def accumulate(factors: ti.types.ndarray()):
        for i in x:
            y[i] += gain[1] * factors[i] * x[i] ** 2

    def program():
        for step in range(3):
            gain[1], weights[:] = step + 1, np.arange(20) - step
            accumulate(weights[::-1])
            score(y, loss)
            y[3] = 0.5
            if step == 1:
                y.fill(1)

    check(program, [y])


def test_a_serial_recurrence_through_memory(x, loss, check):
    path = ti.field(float, (20, 30), needs_grad=True, needs_dual=True)

    @ti.kernel
    def program():
        for i in x:
            path[i, 0] = x[i]
            for t in range(29):
                path[i, t + 1] = ti.sin(path[i, t]) + 0.1 * x[i]
            loss[None] += path[i, 29]

    check(program)


def test_a_value_that_no_copy_holds_is_refused(x, loss):
    @ti.kernel
    def shuffle():
        ti.loop_config(serialize=True)
        for i in range(100):
            x[i * 7 % 20] = x[i % 20] ** 2

    before = x.to_numpy()
    with pytest.raises(ti.ad.GradientError, match="Split the kernel"), ti.ad.Tape(loss):
        shuffle()
    with pytest.raises(ti.ad.GradientError, match=r"Use ti\.ad\.Tape"):
        square.grad(x)
    np.testing.assert_array_equal(x.to_numpy(), before)


def test_validation_raises_only_where_a_copy_would_be_made(arch, loss):
    arch(debug=True)
    path = ti.field(float, (9, 4), needs_grad=True)

    @ti.kernel
    def step(t: int):
        for i in range(4):
            path[t + 1, i] = path[t, (i + 1) % 4] ** 2

    with ti.ad.Tape(loss, validation=True):
        for t in range(8):
            step(t)
    with pytest.raises(ti.TaichiAssertionError, match="`path`"), ti.ad.Tape(loss, validation=True):
        step(3)
        step(2)


def test_a_gradient_cannot_pass_through_numpy(x, loss):
    @ti.kernel
    def export(out: ti.types.ndarray()):
        for i in x:
            out[i] = x[i]

    @ti.kernel
    def total(values: ti.types.ndarray()):
        for i in values:
            loss[None] += values[i]

    buffer = np.zeros(20)
    with pytest.raises(ti.ad.GradientError, match="another library's array"), ti.ad.Tape(loss):
        export(buffer)
        total(buffer)


def test_the_gradient_is_that_of_the_launch_as_it_ran(x, loss):
    factor = 0.0

    @ti.kernel
    def scaled():
        loss[None] += factor * x[0]

    with ti.ad.Tape(loss):
        for step in range(1, 11):
            factor = step / 2
            scaled()
    assert x.grad[0] == 27.5


def test_replaced_gradients_and_their_check(x, loss):
    class Model:
        repeats = 1

        @ti.ad.grad_replaced
        def run(self, field):
            score(field, loss)

        @ti.ad.grad_for(run)
        def run_grad(self, field):
            for _ in range(self.repeats):
                score.grad(field, loss)

    model, start = Model(), x.to_numpy()
    with ti.ad.Tape(loss, grad_check=[x]):
        model.run(field=x)
        ti.ad.no_grad(square)(x)
    np.testing.assert_allclose(x.grad.to_numpy(), 3 * start**2)
    np.testing.assert_allclose(x.to_numpy(), start**2)
    model.repeats = 2
    with pytest.raises(AssertionError, match="Grad check failed"), ti.ad.Tape(loss, grad_check=[x]):
        model.run(x)


def test_a_failed_launch_leaves_no_gradient(x, loss):
    @ti.kernel
    def read(i: int):
        loss[None] += x[i]

    with pytest.raises(ti.ad.GradientError, match="a launch failed"), ti.ad.Tape(loss), pytest.raises(IndexError):
        read(20)
        ti.sync()
    with ti.ad.Tape(loss):
        read(2)
    assert x.grad[2] == 1


def test_lazy_gradients_of_structs_and_other_layouts(loss):
    body = ti.Struct.field({"position": ti.math.vec2, "kind": ti.i32})
    table = ti.field(float)
    ti.root.dense(ti.i, 3).place(body)
    ti.root.dense(ti.ij, (3, 2)).place(table)
    ti.root.dense(ti.j, 2).dense(ti.i, 3).place(table.grad)
    ti.root.lazy_grad()

    @ti.kernel
    def program():
        for i, j in table:
            loss[None] += (2 * i + j) * (table[i, j] + body[i].position[j])

    with ti.ad.Tape(loss):
        program()
    assert table.grad.to_numpy().tolist() == body.grad.position.to_numpy().tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_finished_tape_keeps_no_memory(loss):
    field = ti.field(float, 20, needs_grad=True)
    with ti.ad.Tape(loss):
        score(field, loss)
    references = [weakref.ref(field), weakref.ref(field.grad)]
    del field
    assert [reference() for reference in references] == [None, None]


def test_misuse(x, loss):
    with pytest.raises(ti.ad.GradientError, match="one number, not 20"), ti.ad.Tape(x):
        pass
    with pytest.raises(ti.ad.GradientError, match="needs_grad=True"), ti.ad.Tape(ti.field(float, ())):
        pass
    with pytest.raises(ti.ad.GradientError, match="nested"), ti.ad.Tape(loss), ti.ad.Tape(loss):
        pass
    with pytest.raises(ti.ad.GradientError, match="`seed`"), ti.ad.FwdMode(loss, x):
        pass


def test_a_scratch_field_left_out_beside_one_with_a_gradient_is_a_constant(x, loss):
    volume, strain = ti.field(float, 20), ti.field(float, 20, needs_grad=True)

    @ti.kernel
    def energy():
        for i in x:
            volume[i], strain[i] = x[i], x[i] - 1
        for i in x:
            loss[None] += volume[i] * strain[i] ** 2

    with pytest.warns(UserWarning, match="`volume` counts as a constant"), ti.ad.Tape(loss):
        energy()
    np.testing.assert_allclose(x.grad.to_numpy(), 2 * x.to_numpy() * (x.to_numpy() - 1))


def test_a_constant_that_no_grad_assigns_cuts_the_gradient(x, loss, check):
    y = ti.field(float, 20, needs_grad=True, needs_dual=True)

    @ti.ad.no_grad
    @ti.kernel
    def pin(first: int):
        for i in range(first, 20):
            y[i] = 0.5

    def program():
        wave(x, y)
        pin(7)
        score(y, loss)

    check(program, [y])


@pytest.mark.parametrize(
    ("way", "slope"),
    [("branches", 0), ("inner loop", 0), ("other elements", 0), ("one arm", 2), ("broken loop", 2), ("update", 2)],
)
def test_no_grad_cuts_the_gradient_wherever_it_surely_assigns(loss, way, slope):
    a, table = ti.field(float, (), needs_grad=True), ti.field(float, (4, 40), needs_grad=True)
    sign = ti.field(int, 4)

    @ti.kernel
    def spread():
        for i, j in table:
            table[i, j] = 2 * a[None]

    @ti.ad.no_grad
    @ti.kernel
    def assign():
        for i in range(2):
            if ti.static(way == "branches"):
                if sign[i] > 0:
                    table[i + 1, 30] = 1
                elif sign[i] < 0:
                    table[i + 1, 30] = ti.random()
                else:
                    table[i + 1, 30] = 3
                    sign[i] = 0
            elif ti.static(way == "one arm"):
                if sign[i] > 0:
                    table[i, 30] = 1
                if sign[i] < 0:
                    table[i, 30] = 2
            elif ti.static(way == "other elements"):
                table[i, 30] = table[i + 2, 30]
            elif ti.static(way == "update"):
                table[i, 30] = ti.round(table[i, 30])
            else:
                for j in range(40):
                    table[i, j] = 1
                    if ti.static(way == "broken loop") and sign[i] == 0:
                        break

    @ti.kernel
    def pick():
        loss[None] += table[1, 30]

    with ti.ad.Tape(loss):
        spread()
        assign()
        pick()
    assert a.grad[None] == slope


def test_routines_that_python_drives_are_refused(x, loss):
    y = ti.field(float, 20)
    with pytest.raises(ti.ad.GradientError, match="MatrixFreeCG has no derivative"), ti.ad.Tape(loss):
        ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(wave), x, y)
    with pytest.raises(ti.ad.GradientError, match="parallel_sort"), ti.ad.Tape(loss):
        ti.algorithms.parallel_sort(x)
    with ti.ad.Tape(loss):
        ti.ad.no_grad(ti.algorithms.parallel_sort)(x)
    assert (np.diff(x.to_numpy()) > 0).all()


@pytest.mark.parametrize("kind", ["pointer", "bitmasked"])
@pytest.mark.parametrize("change", ["none", "elsewhere", "activate", "write", "deactivate", "deactivate_all"])
def test_a_sparse_field_must_keep_the_cells_that_a_tape_used(arch, kind, change):
    x, loss = ti.field(float, 2, needs_grad=True), ti.field(float, (), needs_grad=True)
    weight, beside, apart = ti.field(float), ti.field(int), ti.field(int)
    node, other = (getattr(ti.root, kind)(ti.i, 2) for _ in range(2))
    node.place(weight, beside)
    other.place(apart)
    weight[0] = apart[0] = 5

    @ti.kernel
    def weigh():
        for i in weight:
            loss[None] += x[i] * (weight[i] + 1)

    @ti.kernel
    def alter():
        if ti.static(change == "activate"):
            ti.activate(node, [1])
        elif ti.static(change == "write"):
            beside[1] = 1
        elif ti.static(change == "deactivate"):
            ti.deactivate(node, [0])
        elif ti.static(change == "elsewhere"):
            ti.deactivate(other, [0])
            apart[1] = beside[0] = 1

    def run():
        with ti.ad.Tape(loss):
            weigh()
            node.deactivate_all() if change == "deactivate_all" else alter()

    if change in ("none", "elsewhere"):
        run()
        assert x.grad.to_numpy().tolist() == [6, 0]
    else:
        with pytest.raises(ti.ad.GradientError, match="activated|sparse"):
            run()
