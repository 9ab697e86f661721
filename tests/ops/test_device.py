"""The table on the lazy device: a fixed third of it, or all of it with --all-targets."""

import zlib

import pytest

from tests.ops.device_checks import check_on_device
from tests.ops.test_table import OPS


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-targets")
    ops = [op for op in OPS if everything or zlib.crc32(op.name.encode()) % 3 == 1]
    metafunc.parametrize("op", ops, ids=str)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_device(op):
    check_on_device(op)
