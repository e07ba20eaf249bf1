"""`ti.ndrange` in Python scope."""

from __future__ import annotations

import itertools

from ._core import Vector
from .exceptions import TaichiSyntaxError, TaichiTypeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class ndrange:
    """A box of indices to loop over. Each argument is an extent, or a pair `(begin, end)`."""

    def __init__(self, *args: Any) -> None:
        pairs = [tuple(arg) if hasattr(arg, "__len__") else (0, arg) for arg in args]
        if any(len(pair) != 2 for pair in pairs):
            raise TaichiSyntaxError("Every argument of ndrange should be a scalar or a tuple/list like (begin, end)")
        if not all(hasattr(bound, "__index__") for pair in pairs for bound in pair):
            raise TaichiTypeError("Every argument of ndrange should be an integer scalar or a tuple/list of (int, int)")
        self.bounds = [(int(begin), int(end)) for begin, end in pairs]
        self._grouped = False

    @property
    def _space(self) -> tuple[Any, ...]:
        """For the front end: whether these are a field's cells, whether grouped, and each axis as a range."""
        return False, self._grouped, *((begin, end, 1) for begin, end in self.bounds)

    def grouped(self) -> ndrange:
        """The same box, with each point as one vector."""
        box = ndrange(*self.bounds)
        box._grouped = True
        return box

    def __iter__(self) -> Iterator[Any]:
        points = itertools.product(*(range(begin, end) for begin, end in self.bounds))
        return map(Vector, points) if self._grouped else points
