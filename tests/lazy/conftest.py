"""Fixtures that choose the xla device's back end."""

import os
import platform

import pytest

from rushlight import xla


@pytest.fixture
def has_plugin():
    if platform.machine() != "x86_64" and not os.environ.get("RUSHLIGHT_PJRT_PLUGIN"):
        pytest.skip("OpenXLA's CPU plugin has no wheel for this machine")


@pytest.fixture
def plugin(has_plugin):
    """OpenXLA's for the CPU, unless RUSHLIGHT_PJRT_PLUGIN names another."""
    xla.use_plugin()
    yield
    xla.use_native()


@pytest.fixture(params=["native", "plugin"])
def back_end(request):
    if request.param == "plugin":
        request.getfixturevalue("plugin")
