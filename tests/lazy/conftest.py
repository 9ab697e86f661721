"""Fixtures that choose the xla device's back end, and that prepare for servers."""

import os
import platform
from pathlib import Path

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


@pytest.fixture
def secrets_folder(tmp_path, monkeypatch):
    """Where servers leave their secrets, here and in child processes."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(xla.__file__).parents[2]))
    monkeypatch.delenv("RUSHLIGHT_SERVER_SECRET", raising=False)
    return tmp_path / f"rushlight-{os.getuid()}"
