"""The two `with` blocks whose launches are differentiated."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import fieldnote as ti

from .. import _core, _derivatives
from ..exceptions import GradientError

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class _Current(threading.local):
    context: Tape | FwdMode | None = None


current = _Current()


def _clear(kind: str) -> None:
    for derivative in list(_derivatives.derivatives[kind]):
        if derivative._memory:
            derivative.fill(0)


def clear_all_gradients() -> None:
    """Sets the gradient of every field and ndarray to zero."""
    _clear("grad")


def _require_derivative(field: Any, kind: str, role: str) -> None:
    if not isinstance(field, _core.FieldBase):
        raise TypeError(f"the {role} must be a field or an ndarray, not {type(field).__name__}")
    derivative = getattr(field, kind)
    if derivative is None or not derivative._is_placed:
        raise GradientError(f"the {role} has no {kind}: make it with needs_{kind}=True, or call ti.root.lazy_{kind}()")


class _Context:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.entered = self.is_paused = False

    def _admit(self) -> None:
        if self.entered:
            raise GradientError(f"a {type(self).__name__} can be entered only once")
        if current.context is not None:
            raise GradientError("a Tape or FwdMode cannot be nested in another")

    def _start(self: Any, forward: bool, validates: bool = False) -> None:
        self.recorder = _core.Recorder(self.calls, forward, validates)
        self.entered, current.context = True, self

    def _stop(self: Any) -> None:
        self.recorder.stop()
        current.context = None


class Tape(_Context):
    """Records the launches in a `with` block. At its end, `x.grad` holds the derivative of `loss` by each `x`.

    `loss` holds one number, and starts at zero. Without one, set some gradients after the block, and call `grad()`.
    With `validation`, a launch raises where the tape would otherwise save values that it overwrites. The gradients of
    the fields in `grad_check` are compared with finite differences.
    """

    recorder: _core.Recorder

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Any] | None = None,
    ) -> None:
        super().__init__()
        if validation and not ti.cfg.debug:
            warnings.warn(
                "Debug mode is disabled, autodiff valid check will not work. "
                "Please specify `ti.init(debug=True)` to enable the check.",
                stacklevel=2,
            )
        if grad_check and (loss is None or not isinstance(grad_check, list | tuple)):
            raise TypeError("grad_check takes a list of fields, and needs a loss")
        self.loss, self.clear_gradients, self.validation = loss, clear_gradients, validation and ti.cfg.debug
        self.grad_check = grad_check or []
        self.gradient_evaluated = False
        # The user's own gradients, each with the position on the tape where it is due.
        self.replacements: list[tuple[int, Callable[[], object]]] = []

    @property
    def modes(self) -> list[str]:
        """For each of `calls`, whether its gradient is "derived" from a kernel or "replaced" by the user."""
        return ["derived" if isinstance(function, _core.Kernel) else "replaced" for function, _ in self.calls]

    def __enter__(self) -> Self:
        self._admit()
        for field in self.grad_check:
            _require_derivative(field, "grad", "field to check")
        if self.loss is not None:
            _require_derivative(self.loss, "grad", "loss")
            if (count := math.prod(self.loss.shape + self.loss.element_shape)) != 1:
                raise GradientError(f"the loss of a Tape must hold one number, not {count}")
            self.loss.fill(0)
        if self.clear_gradients:
            clear_all_gradients()
        if self.grad_check:
            from ._check import Checker

            self._checker = Checker()
        self._start(False, self.validation)
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        self._stop()
        if kind is not None:
            self.gradient_evaluated = True
            self.recorder.finish()
        elif self.loss is not None:
            self.grad()

    def grad(self) -> None:
        """Runs the backward pass. Fields keep the values that the block left in them."""
        if not self.entered or self.gradient_evaluated or current.context is not None:
            raise GradientError("the backward pass runs once, after the tape's block has ended without an error")
        self.gradient_evaluated = True
        try:
            if self.loss is not None:
                self.loss.grad.fill(1)
            while self.replacements:
                mark, gradient = self.replacements.pop()
                self.recorder.unwind(mark)
                self.recorder.call(gradient)
            self.recorder.unwind(0)
        finally:
            self.recorder.finish()
        if self.grad_check:
            vars(self).pop("_checker").check(self.calls, self.loss, self.grad_check)


class FwdMode(_Context):
    """Makes the launches in a `with` block compute `y.dual`: how fast each `y` changes as `param` moves along `seed`.

    `seed` has one number for each of `param`'s, and may be left out if that is one. `loss` is a field or a list.
    """

    recorder: _core.Recorder

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        super().__init__()
        self.loss = list(loss) if isinstance(loss, list | tuple) else [loss]
        self.param, self.seed, self.clear_gradients = param, seed, clear_gradients

    def __enter__(self) -> Self:
        import numpy as np

        self._admit()
        for loss in self.loss:
            _require_derivative(loss, "dual", "loss")
        _require_derivative(self.param, "dual", "parameter")
        shape = self.param.shape + self.param.element_shape
        seed = np.asarray([1.0] if self.seed is None else self.seed)
        if seed.size != math.prod(shape):
            raise GradientError(f"`seed` must give one number for each of the parameter's {math.prod(shape)}")
        if self.clear_gradients:
            _clear("dual")
        self.param.dual.from_numpy(seed.reshape(shape))
        self._start(True)
        return self

    def __exit__(self, *details: object) -> None:
        self._stop()
        self.recorder.finish()
        if not any(loss is self.param for loss in self.loss):
            self.param.dual.fill(0)
