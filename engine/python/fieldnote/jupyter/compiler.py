"""From the text of a cell to code."""

import ast
import io
import linecache
import re
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.inputtransformer2 import TransformerManager

from .._source import carrying

# `%time` and `%timeit` parse their code without a file name, then compile the tree under one of these.
_TIMED = ("<timed exec>", "<timed eval>", "<magic-timeit>")
_MAYBE_ESCAPED = re.compile(r"^\s*[%!,;/]|=\s*[%!]|\?")


class Transformer(TransformerManager):
    """Turns IPython's syntax into Python, but spares the slow tokenising of cells that cannot hold any."""

    def __init__(self) -> None:
        super().__init__()
        self._stock = list(self.token_transformers)

    def transform_cell(self, cell: str) -> str:
        # A cell made from a file may begin with its byte-order mark.
        return super().transform_cell(cell.removeprefix("\ufeff"))

    def do_token_transforms(self, lines: list[str]) -> list[str]:
        if self.token_transformers == self._stock and not any(map(_MAYBE_ESCAPED.search, lines)):
            return lines
        return super().do_token_transforms(lines)


class Compiler(CachingCompiler):
    """Keeps the source of all code in `linecache`, where the engine's front end and tracebacks look for it."""

    #: The running cell's execution count and text.
    cell: tuple[int, str] | None = None
    _last_parsed = ""

    def cache(self, transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
        # A cell that a magic such as `%%capture` runs is part of the cell that holds the magic.
        name = super().cache(transformed_code, self.cell[0] if self.cell else number, raw_code)
        # IPython also breaks lines at form feeds and Unicode separators, which Python's parser does not.
        lines = io.StringIO(transformed_code, newline=None).readlines()
        linecache.cache[name] = (len(transformed_code), None, lines, name)
        return name

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.AST:
        if filename == "<unknown>":
            if self.cell:
                # Blank lines in front give the code the line numbers that it has in the cell.
                text = self.cell[1]
                source = "\n" * text.count("\n", 0, max(text.find(source.strip()), 0)) + source
            self._last_parsed = source
        return super().ast_parse(source, filename, symbol)

    def __call__(self, source: Any, filename: str, symbol: str, *args: Any, **options: Any) -> CodeType:
        if filename in _TIMED:
            filename = self.cache(self._last_parsed)
        code = super().__call__(source, filename, symbol, *args, **options)
        # IPython compiles one statement at a time. Any function in it may be sent to a worker, and be lowered there.
        if isinstance(source, ast.Module | ast.Interactive) and len(source.body) == 1:
            if any(type(constant) is CodeType for constant in code.co_consts):
                return carrying(code, source.body[0], linecache.getlines(filename))
        return code
