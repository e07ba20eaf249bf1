"""Runs source text as a notebook would, so that its kernels can find their source."""

import itertools
import linecache

NUMBERS = itertools.count()


def run_cell(source, namespace):
    name = f"<generated-{next(NUMBERS)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)
    return namespace
