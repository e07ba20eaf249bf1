"""The `arch` fixture, which runs a test once on each back end."""

import os

import fieldnote as ti
import pytest

ARCHS = os.environ.get("FIELDNOTE_TEST_ARCHS", "cpu").split(",")


@pytest.fixture(params=ARCHS)
def arch(request):
    """Starts the engine. Call the fixture's value to start it again with other options."""

    def start(**options):
        ti.init(arch=getattr(ti, request.param), enable_fallback=False, offline_cache=False, **options)

    start.name = request.param
    start()
    yield start
    ti.reset()
