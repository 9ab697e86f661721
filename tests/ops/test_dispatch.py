"""The table through __torch_dispatch__: a fixed third of it, or all of it with --all-targets."""

import importlib
import zlib

from tests.ops.checks import Report
from tests.ops.inputs import Call, cases_of
from tests.ops.test_table import OPS
from tests.ops.transform_checks import as_function, assert_all_close, is_transformable
from tests.test_python_dispatch import boxed_class


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-targets")
    ops = [op for op in OPS if everything or zlib.crc32(op.name.encode()) % 3 == 1]
    metafunc.parametrize("op", ops, ids=str)


def results_and_gradients(lib, case, leaves):
    lib.manual_seed(0)
    results = as_function(lib, case)(*leaves)
    outputs = [y for y in results if y.requires_grad]
    inputs = [x for x in leaves if x.requires_grad]
    if not outputs or not inputs:
        return results
    weights = [lib.ones_like(y) for y in outputs]
    return *results, *lib.autograd.grad(outputs, inputs, weights, materialize_grads=True)


def hold_against_plain_calls(lib, op, run):
    with Report() as report:
        for case in cases_of(op, op.samples, op.dtypes[:1]):
            if not is_transformable(lib, case):
                continue
            for records in {False, op.has("gradient")}:
                leaves = Call(case, lib, requires_grad=records).leaves
                try:
                    expected = results_and_gradients(lib, case, leaves)
                except RuntimeError:
                    continue
                with report.trying(case, f"requires_grad={records}"):
                    assert_all_close(lib, case, run(case, leaves), expected)


def test_under_a_mode(library, op):
    modes = importlib.import_module(f"{library.__name__}.utils._python_dispatch")

    def run(case, leaves):
        with modes.BaseTorchDispatchMode():
            return results_and_gradients(library, case, leaves)

    hold_against_plain_calls(library, op, run)


def test_on_wrappers(library, op):
    def run(case, leaves):
        boxed = boxed_class(library)
        results = results_and_gradients(library, case, [*map(boxed, leaves)])
        return [result.inner if isinstance(result, boxed) else result for result in results]

    hold_against_plain_calls(library, op, run)
