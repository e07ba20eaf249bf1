"""The exceptions that the engine raises. Each is also the built-in exception of its kind."""


class TaichiCompilationError(Exception):
    """A kernel could not be compiled. The message shows the lines that led there."""


class TaichiSyntaxError(TaichiCompilationError, SyntaxError):
    """A construct or a call that the language does not allow."""


class TaichiNameError(TaichiCompilationError, NameError):
    """A name in a kernel is not defined."""


class TaichiTypeError(TaichiCompilationError, TypeError):
    """An operation got values of types that it does not take."""


class TaichiIndexError(TaichiCompilationError, IndexError):
    """An index is wrong in a way that shows at compile time."""


class KernelScopeError(TaichiSyntaxError):
    """Something that belongs inside a kernel was used from Python."""


class UnsupportedError(TaichiCompilationError, NotImplementedError):
    """A feature of Taichi that fieldnote does not have."""


class TaichiRuntimeError(RuntimeError):
    """A launch or an operation on a field failed."""


class TaichiRuntimeTypeError(TaichiRuntimeError, TypeError):
    """A kernel got an argument of the wrong type."""


class TaichiAssertionError(TaichiRuntimeError, AssertionError):
    """An `assert` in a kernel did not hold."""


class OutOfBoundsError(TaichiAssertionError, IndexError):
    """An index lies outside a field, an array or a matrix."""


class DivisionByZeroError(TaichiRuntimeError, ZeroDivisionError):
    """A kernel divided an integer by zero."""


class GradientError(TaichiRuntimeError):
    """A derivative cannot be computed, or would be wrong."""


class CheckpointError(TaichiRuntimeError):
    """A checkpoint is damaged, or does not fit the present fields. No field was changed."""


class InternalError(TaichiRuntimeError):
    """A bug in fieldnote itself. Fields and kernels stay usable."""
