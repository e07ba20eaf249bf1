"""What a differentiated kernel may contain."""

import fieldnote as ti
import numpy as np
import pytest


def test_maths_functions(x, loss, check):
    @ti.kernel
    def program():
        for i in x:
            a, b = x[i], x[(i + 1) % 20]
            loss[None] += ti.tan(a) * ti.asin(b) + ti.acos(a) / ti.tanh(b) + a**b + ti.atan2(a, b) + 3 * a % b
            loss[None] += ti.rsqrt(a) * ti.log(b) + abs(a - 0.5) * ti.exp(-b) + min(a, b) * ti.floor(4 * a) + a**3

    check(program)


def test_while_break_and_continue(x, loss, check):
    @ti.kernel
    def program():
        for i in x:
            a, steps = x[i], 0
            while a < 1.5:
                steps += 1
                if steps % 3 == 0:
                    continue
                for j in range(i):
                    if j * a > 9:
                        break
                    a += 0.002 * ti.sin(a * x[j])
                a *= 1.05
            loss[None] += a

    check(program)


def test_a_long_loop(x, loss, check):
    @ti.kernel
    def swing(steps: int):
        for i in x:
            angle, spin = x[i], 0.0
            for _ in range(steps + i):
                spin -= 1e-3 * ti.sin(angle)
                angle += 1e-3 * spin
            loss[None] += angle

    check(lambda: swing(700))


def test_statements_outside_loops_and_reductions(x, loss, check):
    @ti.kernel
    def program():
        scale, total, peak, product = ti.sin(x[0]), 0.0, 0.0, 1.0
        for i in x:
            total += scale * x[i] ** 2
            peak = max(peak, x[i])
        for i in range(5):
            product *= x[i]
        for i in x:
            loss[None] += ti.exp(x[i] - peak) / total + product

    check(program)


def test_matrices_with_run_time_indices(x, loss, check):
    @ti.kernel
    def program():
        for i in x:
            m = ti.Matrix([[2 + x[i], x[0]], [x[1], 1 + x[2]]])
            m[i % 2, i // 2 % 2] *= x[3]
            loss[None] += m.inverse().norm() + ti.svd(m)[1][0, 0]

    check(program)


@pytest.mark.parametrize("size", [2, 3])
def test_the_polar_decomposition_at_rest_and_strained(size, x, loss, check):
    start = ti.field(float, 20)
    start.copy_from(x)

    @ti.kernel
    def program():
        for strain in range(2):
            change = ti.Matrix(
                [[x[3 * i + j] - (1 - strain) * start[3 * i + j] for j in range(size)] for i in range(size)]
            )
            r, s = ti.polar_decompose(ti.Matrix.identity(float, size) + change)
            loss[None] += r[0, 1] + 2 * r[size - 1, 0] + 3 * r[1, size - 1] + s[0, 1]

    check(program)


def test_iterations_that_store_one_value_share_its_gradient(x, loss, check):
    y = ti.field(float, (), needs_grad=True, needs_dual=True)

    @ti.kernel
    def program():
        for _ in range(100):
            y[None] = x[0] * x[1]
        loss[None] += y[None] ** 2

    check(program)


def test_the_side_not_chosen_gives_no_nan(x, loss):
    @ti.kernel
    def program():
        for i in x:
            ratio = x[0] / x[i]
            if x[i] > 0:
                loss[None] += ratio
            loss[None] += ti.sqrt(x[i]) if x[i] > 0 else 0.0

    x.fill(0)
    x[1] = 4
    with ti.ad.Tape(loss):
        program()
    assert x.grad.to_numpy().tolist() == [0.25, 0.25] + [0] * 18


def test_stop_grad_lasts_for_its_block(x, loss):
    @ti.kernel
    def program():
        for i in x:
            ti.stop_grad(x)
            loss[None] += x[i] ** 2
        for i in x:
            loss[None] += 3 * x[i]

    with ti.ad.Tape(loss):
        program()
    assert (x.grad.to_numpy() == 3).all()


def test_what_cannot_be_repeated_is_refused_with_its_line(x, loss):
    @ti.kernel
    def noisy():
        for i in x:
            loss[None] += x[i] * ti.random()

    with pytest.raises(ti.ad.GradientError, match=r"(?s)ti\.random\(\).*cannot be drawn again"):
        noisy.grad()


def test_recursion_is_refused(arch, x, loss):
    @ti.real_func
    def power(base: float, count: int) -> float:
        if count == 0:
            return 1.0
        return base * power(base, count - 1)

    @ti.kernel
    def recursive():
        loss[None] = power(x[0], 3)

    with pytest.raises(ti.ad.GradientError, match="recursive function"):
        recursive.grad()


def test_ndarrays_and_their_gradients_in_kernels():
    a, b = (ti.ndarray(ti.math.vec2, 30, needs_grad=True) for _ in range(2))

    @ti.kernel
    def square(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in source:
            target[i] = source[i] ** 2

    @ti.kernel
    def descend(array: ti.types.ndarray()):
        for i in array:
            array[i] -= 0.25 * array.grad[i]

    a.fill(3)
    b.grad.fill(1)
    square.grad(a, b)
    descend(a)
    np.testing.assert_array_equal(a.to_numpy(), np.full((30, 2), 1.5))


def test_frexp(x, loss, check):
    @ti.kernel
    def program():
        for i in x:
            loss[None] += ti.frexp(100 * x[i])[0] ** 2

    check(program)


def test_a_tie_follows_the_second_operand_and_a_clamp_passes_its_bounds(arch):
    x, loss = ti.field(float, 6, needs_grad=True), ti.field(float, (), needs_grad=True)
    x.from_numpy(np.float32([0, 0, 1, 1, 0, 1]))

    @ti.kernel
    def run():
        loss[None] = ti.max(0, x[0]) + ti.max(x[1], 0) + ti.min(1, x[2]) + ti.min(x[3], 1)
        for i in range(4, 6):
            loss[None] += ti.math.clamp(x[i], 0, 1)

    with ti.ad.Tape(loss):
        run()
    assert x.grad.to_numpy().tolist() == [1, 0, 1, 0, 1, 1]
