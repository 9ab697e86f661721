"""Every entry of the table, against PyTorch."""

import zlib

import pytest

from tests.ops import checks
from tests.ops.table import load

OPS, BROKEN = load()


def each_op(keep=lambda op: True):
    return pytest.mark.parametrize("op", [op for op in OPS if keep(op)], ids=str)


def test_every_family_imports():
    for family, error in BROKEN.items():
        raise AssertionError(f"cases/{family}.py does not import") from error
    assert OPS


@each_op()
def test_values(library, op):
    checks.check_values(library, op)


@each_op()
def test_forms(library, op):
    checks.check_forms(library, op)


@each_op(lambda op: op.has("gradient") and {"float32", "float64"} & set(op.dtypes))
def test_gradients(library, op):
    checks.check_gradients(library, op)


@each_op(lambda op: op.has("threads") and op.large)
def test_threads(library, op):
    checks.check_threads(library, op)


def in_slice(op):
    """Operators with large samples are those with SIMD loops; a fixed eighth of the rest join."""
    return bool(op.large) or zlib.crc32(op.name.encode()) % 8 == 0


def pytest_generate_tests(metafunc):
    if metafunc.function is test_other_simd_targets:
        everything = metafunc.config.getoption("--all-targets")
        metafunc.parametrize("op", [op for op in OPS if everything or in_slice(op)], ids=str)


def test_other_simd_targets(library, op):
    if library.__name__ == "torch":
        pytest.skip("SIMD targets are Rushlight's own")
    best, *others = library._C._simd_targets()
    try:
        for target in others:
            print("SIMD target:", target)
            library._C._set_simd_target(target)
            checks.check_values(library, op)
            if op.has("gradient"):
                checks.check_gradients(library, op)
    finally:
        library._C._set_simd_target(best)
