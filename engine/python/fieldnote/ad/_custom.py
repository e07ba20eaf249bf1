"""Python functions whose gradient the user gives, in place of those of the kernels that they launch."""

import functools
from collections.abc import Callable
from typing import Any

from ..exceptions import GradientError
from ._contexts import Tape, current

Function = Callable[..., Any]


class _Replaced:
    """A function and its gradient. As a method, it passes its instance to both."""

    def __init__(self, function: Function, grad: Function | None, is_constant: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.grad, self.is_constant = function, grad, is_constant

    def __get__(self, instance: Any, owner: type | None = None) -> "_Replaced":
        if instance is None:
            return self
        grad = self.grad and functools.partial(self.grad, instance)
        return _Replaced(self.function.__get__(instance, owner), grad, self.is_constant)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        context = current.context
        # Only the backward pass is replaced, so forward mode goes through the kernels.
        if context is None or context.is_paused or not (self.is_constant or isinstance(context, Tape)):
            return self.function(*args, **keywords)
        if self.grad is None:
            name = self.function.__name__
            raise GradientError(f"`{name}` has no gradient: give it one with @ti.ad.grad_for({name})")
        try:
            context.is_paused = True
            context.recorder.pause(not self.is_constant)
            result = self.function(*args, **keywords)
            mark = context.recorder.mark()
        finally:
            context.is_paused = False
            context.recorder.resume()
        if isinstance(context, Tape):
            context.calls.append((functools.partial(self, **keywords), args))
            context.replacements.append((mark, functools.partial(self.grad, *args, **keywords)))
        return result


def grad_replaced(func: Function) -> Any:
    """Makes a tape run the function that `grad_for` marks, in place of the gradients of what this one launches."""
    return _Replaced(func, None, False)


def grad_for(primal: Any) -> Callable[[Function], Function]:
    """Marks the gradient of a `grad_replaced` function. It gets the same arguments."""

    def mark(func: Function) -> Function:
        if not isinstance(primal, _Replaced) or primal.is_constant:
            raise GradientError(f"`{primal.__name__}` must be decorated by ti.ad.grad_replaced")
        primal.grad = func
        return func

    return mark


def no_grad(func: Function) -> Any:
    """Leaves what this function launches out of every derivative."""
    return _Replaced(func, lambda *args, **keywords: None, True)
