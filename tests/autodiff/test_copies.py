"""`copy_from` under a tape, between all kinds of arrays."""

import fieldnote as ti
import numpy as np
import pytest


def sparse():
    field = ti.field(float)
    ti.root.pointer(ti.i, 3).place(field, field.grad)
    return field


KINDS = {
    "dense": lambda: ti.field(float, 3, needs_grad=True),
    "offset": lambda: ti.field(float, 3, offset=-5, needs_grad=True),
    "ndarray": lambda: ti.ndarray(float, 3, needs_grad=True),
    "component": lambda: ti.Vector.field(2, float, 3, needs_grad=True).get_scalar_field(1),
    "sparse": sparse,
}


@pytest.mark.parametrize("target_kind", KINDS)
@pytest.mark.parametrize("source_kind", KINDS)
def test_a_copy_has_its_plain_result_and_a_gradient(source_kind, target_kind):
    source, target = KINDS[source_kind](), KINDS[target_kind]()
    source.from_numpy(np.array([3.0, 0, 4]))
    target.from_numpy(np.array([7.0, 7, 0]))
    with ti.ad.Tape() as tape:
        target.copy_from(source)
    assert target.to_numpy().tolist() == [3, 0, 4]
    target.grad.from_numpy(np.array([1.0, 0, 2]))
    tape.grad()
    assert source.grad.to_numpy().tolist() == [1, 0, 2]


def test_a_copy_of_one_element(loss):
    source = ti.field(float, (), needs_grad=True)
    source[None] = 3
    with ti.ad.Tape(loss):
        loss.copy_from(source)
    assert (loss[None], source.grad[None]) == (3, 1)
