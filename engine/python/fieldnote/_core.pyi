from collections.abc import Sequence
from typing import Any

__version__: str

# Drawing: src/render

class PlotOptions:
    def __init__(
        self,
        heading: Sequence[str],
        numbering: Sequence[tuple[str, int, int]],
        colors: str | Sequence[Sequence[int]] | None,
        limits: tuple[float | None, float | None],
        size: int | tuple[int, int] | None,
        compact: bool,
    ) -> None: ...

def plot(parts: Sequence[tuple[Any, int, PlotOptions]]) -> tuple[bytes, list[str]]: ...

class Animation:
    def __init__(self, options: PlotOptions, frames: int) -> None: ...
    def record(self, array: Any, element_axes: int) -> None: ...
    def finish(self, fps: float) -> tuple[bytes, str]: ...
