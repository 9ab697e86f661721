"""The table under each transform: a fixed third of it, or all of it with --all-targets."""

import zlib

from tests.ops import transform_checks
from tests.ops.test_table import OPS


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-targets")
    checks = {test_vmap: "vmap", test_functionalized: "values", test_traced: "values"}
    check = checks.get(metafunc.function, "gradient")
    ops = [op for op in OPS if everything or zlib.crc32(op.name.encode()) % 3 == 0]
    metafunc.parametrize("op", [op for op in ops if op.has(check)], ids=str)


def test_forward_mode(library, op):
    transform_checks.check_forward_mode(library, op)


def test_finite_differences(library, op):
    transform_checks.check_finite_differences(library, op)


def test_vmap(library, op):
    transform_checks.check_vmap(library, op)


def test_functionalized(library, op):
    transform_checks.check_functionalized(library, op)


def test_traced(library, op):
    transform_checks.check_traced(library, op)
