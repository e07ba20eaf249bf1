"""Automatic differentiation of kernels, in reverse mode (`Tape`, `kernel.grad`) and forward mode (`FwdMode`)."""

from ..exceptions import GradientError
from ._contexts import FwdMode, Tape, clear_all_gradients
from ._custom import grad_for, grad_replaced, no_grad

__all__ = ["FwdMode", "GradientError", "Tape", "clear_all_gradients", "grad_for", "grad_replaced", "no_grad"]
