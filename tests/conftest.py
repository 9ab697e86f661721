"""Settings shared by all tests. Here `torch` is always the real PyTorch, the reference."""

import importlib
import os

import pytest
from hypothesis import settings

os.environ.pop("RUSHLIGHT_AS_TORCH", None)
# PyTorch's idle OpenMP workers would otherwise spin on the cores that ours need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--all-targets", action="store_true", help="run the whole op table on every SIMD target"
    )
    parser.addoption(
        "--self-check", action="store_true", help="hold the op table's PyTorch against itself"
    )


@pytest.fixture(scope="session")
def library(request):
    """The library that the op table tests."""
    name = "torch" if request.config.getoption("--self-check") else "rushlight"
    return importlib.import_module(name)
