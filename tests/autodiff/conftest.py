import fieldnote as ti
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def double_precision(arch):
    arch(default_fp=ti.f64)


@pytest.fixture
def loss():
    return ti.field(float, (), needs_grad=True, needs_dual=True)


@pytest.fixture
def x():
    field = ti.field(float, 20, needs_grad=True, needs_dual=True)
    field.from_numpy(np.random.default_rng(1).uniform(0.2, 0.9, 20))
    return field


@pytest.fixture
def check(x, loss):
    """Compares both modes with a central difference of the loss, which `program` computes from x."""

    def compare(program, others=()):
        start = [(field, field.to_numpy()) for field in (x, *others)]
        direction = np.random.default_rng(2).uniform(-1, 1, x.shape)

        def reset(step=0.0):
            for field, values in start:
                field.from_numpy(values + step * direction if field is x else values)
            loss.fill(0)

        def plain(step):
            reset(step)
            program()
            return loss[None]

        slope = (plain(1e-6) - plain(-1e-6)) / 2e-6
        assert abs(slope) > 1e-3
        value, end = plain(0), [field.to_numpy() for field, _ in start]
        reset()
        with ti.ad.Tape(loss):
            program()
        assert x.grad.to_numpy() @ direction == pytest.approx(slope, rel=1e-6)
        for (field, _), values in zip(start, end, strict=True):
            np.testing.assert_allclose(field.to_numpy(), values, rtol=1e-12)
        reset()
        with ti.ad.FwdMode(loss, x, direction):
            program()
        assert (loss[None], loss.dual[None]) == pytest.approx((value, slope), rel=1e-6)

    return compare
