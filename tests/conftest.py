"""The `arch` fixture, which runs a test once on each back end.

A back end with no device is skipped, unless `FIELDNOTE_TEST_ARCHS` names it.
"""

import os
import signal

import fieldnote as ti
import pytest

REQUIRED = os.environ.get("FIELDNOTE_TEST_ARCHS")
ARCHS = (REQUIRED or "cpu,cuda,vulkan,opengl").split(",")

# A shell starts a background job with SIGINT ignored, and some tests interrupt themselves.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=ARCHS)
def arch(request):
    """Starts the engine. Call the fixture's value to start it again with other options."""

    def start(**options):
        ti.init(arch=getattr(ti, request.param), enable_fallback=False, offline_cache=False, **options)

    start.name = request.param
    try:
        start.device = ti._core.describe_device(request.param)
    except ti.TaichiRuntimeError as error:
        if REQUIRED:
            raise
        pytest.skip(str(error))
    start()
    yield start
    ti.reset()
