import linecache
import os

import pytest


@pytest.fixture
def seeds():
    """Gives the seeds to run: the first `count`, unless `FIELDNOTE_SEEDS` holds a range such as `0..100000`."""
    return lambda count: range(*map(int, os.environ.get("FIELDNOTE_SEEDS", f"0..{count}").split("..")))


@pytest.fixture
def run_cell():
    """Runs source text in a namespace as a notebook would, so that its kernels can find their source."""
    names = []

    def run(source, namespace):
        names.append(f"<generated-{id(names)}-{len(names)}>")
        linecache.cache[names[-1]] = (len(source), None, source.splitlines(keepends=True), names[-1])
        exec(compile(source, names[-1], "exec"), namespace)
        return namespace

    yield run
    for name in names:
        del linecache.cache[name]
