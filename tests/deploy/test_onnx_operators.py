"""The table of operators in ONNX Runtime: a fixed slice, or all of it with --all-targets."""

import re
import warnings
import zlib

import pytest

import rushlight
from rushlight.onnx._inputs import leaves_of
from rushlight.onnx.errors import UnsupportedOperatorError
from tests.deploy import unexportable
from tests.deploy.runtime import Exported, assert_agree
from tests.ops.checks import function_of
from tests.ops.inputs import Call, Case
from tests.ops.test_table import OPS

TOLERANCE = 1e-4
# ONNX leaves open where NaN ranks.
RANKS_NAN = re.compile(r"(arg)?(max|min)|median|nn.functional.max_pool.d")
# ONNX Runtime lacks the float64 that the integers are averaged in.
AVERAGES = re.compile(r"nn.functional.avg_pool.d")


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-targets")
    ops = [op for op in OPS if op.family not in unexportable.FAMILIES]
    ops = [op for op in ops if everything or zlib.crc32(op.name.encode()) % 4 == 0]
    if "op" in metafunc.fixturenames:
        metafunc.parametrize("op", ops, ids=str)
    if "opset" in metafunc.fixturenames:
        metafunc.parametrize("opset", [13, 16, 20] if everything else [20])


def cases_for(op):
    """Each sample in the first dtype of each kind that it allows."""
    for sample in op.samples:
        allowed = sample.dtypes or op.dtypes
        if RANKS_NAN.fullmatch(op.name) and "nan" in repr(sample):
            continue
        kinds = ("float32",) if AVERAGES.fullmatch(op.name) else ("float32", "int64", "bool")
        yield from (Case(op, sample, dtype) for dtype in kinds if dtype in allowed)


def function_for(case):
    """The sample as a function of its tensors, and those tensors."""
    call = Call(case, rushlight)
    leaves, structure = rushlight.utils._pytree.tree_flatten((call.args, call.kwargs))

    def function(*tensors):
        rest = iter(tensors)
        given = [next(rest) if isinstance(x, rushlight.Tensor) else x for x in leaves]
        args, kwargs = rushlight.utils._pytree.tree_unflatten(given, structure)
        result = function_of(case.op)(rushlight, *args, **kwargs)
        return [x for x in leaves_of(result) if isinstance(x, rushlight.Tensor)]

    return function, tuple(x for x in leaves if isinstance(x, rushlight.Tensor))


def results_of(function, tensors):
    """None where the call is a mistake, as some are in some dtypes, or NumPy cannot hold it."""
    try:
        results = function(*(tensor.clone() for tensor in tensors))
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    return None if any(x.is_meta or x.dtype == rushlight.bfloat16 for x in results) else results


def compare(case, actual, expected):
    if case.op.seeded or not case.op.has("values"):
        assert [x.shape for x in actual] == [tuple(x.shape) for x in expected]
    else:
        assert_agree(actual, expected, TOLERANCE * case.op.tolerance)


def check_static(case, opset):
    function, tensors = function_for(case)
    if expected := results_of(function, tensors):
        compare(case, Exported(function, tensors, opset_version=opset)(*tensors), expected)


def check_dynamic(case, opset):
    """With each size that the operator accepts at twice its length as a dynamic axis."""
    function, tensors = function_for(case)
    results = results_of(function, tensors)
    # A longer copy of a sorted tensor is not sorted.
    if not results or not all(x.numel() for x in results) or "ascending" in str(case):
        return
    for size in sorted({size for tensor in tensors for size in tensor.shape} - {0, 1}):
        axes = [[d for d, other in enumerate(x.shape) if other == size] for x in tensors]
        larger = []
        for tensor, dims in zip(tensors, axes, strict=True):
            for d in dims:
                tensor = rushlight.cat([tensor, tensor.flip(d), tensor.narrow(d, 0, 1)], d)
            larger.append(tensor)
        if expected := results_of(function, larger):
            shapes = [dict.fromkeys(dims, "size") for dims in axes]
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                exported = Exported(function, tensors, opset_version=opset, dynamic_shapes=shapes)
            if not any("does something else" in str(warning.message) for warning in caught):
                compare(case, exported(*larger), expected)


def refusals(check, op, opset):
    found = []
    for case in cases_for(op):
        try:
            check(case, opset)
        except UnsupportedOperatorError as error:
            found.append(str(error))
        except Exception as error:
            error.add_note(str(case))
            raise
    return [x for x in found if opset == 20 or not re.search(r"needs opset \d+ or later", x)]


@pytest.mark.filterwarnings("ignore")
def test_at_fixed_sizes(op, opset):
    found = refusals(check_static, op, opset)
    if op.name in unexportable.WHOLLY:
        assert found
    else:
        words = unexportable.PARTLY.get(op.name)
        assert [reason for reason in found if not words or not re.search(words, reason)] == []


@pytest.mark.filterwarnings("ignore")
def test_with_dynamic_axes(op):
    found = refusals(check_dynamic, op, 18)
    if op.name not in {*unexportable.WHOLLY, *unexportable.PARTLY, *unexportable.AT_FIXED_SIZES}:
        assert found == []


def test_the_lists_name_entries_of_the_table():
    listed = {*unexportable.WHOLLY, *unexportable.PARTLY, *unexportable.AT_FIXED_SIZES}
    assert listed <= {op.name for op in OPS}
