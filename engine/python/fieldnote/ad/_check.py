"""Compares a tape's gradients with central differences, along one random direction for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._derivatives import primals
from ..exceptions import TaichiAssertionError
from ._contexts import Call

TOLERANCE = 0.01
# Large steps suffer from curvature and small ones from rounding, so any one of these may confirm a gradient.
STEPS = [4.0**-power for power in range(2, 14)]

State = list[tuple[Any, np.ndarray]]


def _capture() -> State:
    return [(field, field.to_numpy(keep_dims=True)) for field in list(primals) if field._memory]


def _restore(state: State) -> None:
    # A field that had no memory yet held zeros.
    for field in set(primals) - {field for field, _ in state}:
        if field._memory:
            field.fill(0)
    for field, values in state:
        field.from_numpy(values)


class Checker:
    def __init__(self) -> None:
        self._start = _capture()

    def check(self, calls: Sequence[Call], loss: Any, fields: Sequence[Any]) -> None:
        end, random = _capture(), np.random.default_rng(0)
        try:
            for position, field in enumerate(fields):
                if field is not loss:
                    gradient = field.grad.to_numpy(keep_dims=True)
                    self._compare(calls, loss, field, gradient, random.uniform(0.5, 1, gradient.shape), position)
        finally:
            _restore(end)

    def _compare(
        self, calls: Sequence[Call], loss: Any, field: Any, gradient: np.ndarray, direction: np.ndarray, position: int
    ) -> None:
        def loss_at(step: float) -> float:
            _restore(self._start)
            field.from_numpy(field.to_numpy(keep_dims=True) + step * direction)
            for function, args in calls:
                function(*args)
            return float(loss.to_numpy().sum())

        derived, estimates = float(np.sum(gradient * direction)), []
        for step in STEPS:
            above, below = loss_at(step), loss_at(-step)
            estimates.append((above - below) / (2 * step))
            # A step that is lost to rounding gives zero, which confirms nothing.
            if abs(estimates[-1] - derived) <= TOLERANCE * abs(derived) and (above != below or step >= STEPS[2]):
                return
        closest = min(estimates, key=lambda estimate: abs(estimate - derived))
        raise TaichiAssertionError(
            f"Grad check failed for grad_check[{position}]: its gradient gives a slope of {derived:.6g}, "
            f"and the closest finite difference {closest:.6g}"
        )
