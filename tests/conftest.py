"""Settings shared by all tests. Here `torch` is always the real PyTorch, the reference."""

import importlib
import os
import re

import pytest
from hypothesis import settings

os.environ.pop("RUSHLIGHT_AS_TORCH", None)
# PyTorch's idle OpenMP workers would otherwise spin on the cores that ours need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# The table compiles thousands of tiny programs on OpenXLA's plugin, five times as fast this way.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1",
)

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--all-targets", action="store_true", help="run the whole op table on every SIMD target"
    )
    parser.addoption(
        "--self-check", action="store_true", help="hold the op table's PyTorch against itself"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if re.search("thread|fork|worker", item.originalname):
            item.add_marker("threaded")
        if "RUSHLIGHT_SANITIZER" in os.environ and item.get_closest_marker("measures_memory"):
            item.add_marker(pytest.mark.skip("a sanitizer changes how memory is used"))


@pytest.fixture(scope="session")
def library(request):
    """The library that the op table tests."""
    name = "torch" if request.config.getoption("--self-check") else "rushlight"
    return importlib.import_module(name)
