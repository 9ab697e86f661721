"""The table through _jit_differentiate: a backward graph gives what autograd gives."""

import warnings

import pytest

import rushlight
from rushlight import _C
from tests.graph.test_passes import run
from tests.ops.checks import Report
from tests.ops.inputs import Call, cases_of
from tests.ops.test_table import OPS
from tests.ops.transform_checks import as_function, assert_all_close, is_transformable, random_like


def as_list(results):
    return [*results] if isinstance(results, tuple) else [results]


def holds(case):
    """False if there is nothing to compare."""
    function, leaves = (
        as_function(rushlight, case),
        Call(case, rushlight, requires_grad=True).leaves,
    )
    wanted = [i for i, leaf in enumerate(leaves) if leaf.requires_grad]
    try:
        results = function(*leaves)
        seeds = random_like(rushlight, results, 0)
        pairs = [pair for pair in zip(results, seeds, strict=True) if pair[0].requires_grad]
        expected = rushlight.autograd.grad(
            [y for y, _ in pairs],
            [leaves[i] for i in wanted],
            [s for _, s in pairs],
            materialize_grads=True,
        )
        traced = rushlight.jit.trace(function, tuple(leaves), check_trace=False)
    except (RuntimeError, ValueError):
        return False
    try:
        gradient = _C._jit_differentiate(traced.graph)
    except NotImplementedError:
        return False
    with rushlight.no_grad():
        outputs = as_list(run(gradient.f, *leaves))
        given = [seeds[i] if results[i].requires_grad else None for i in gradient.df_input_vjps]
        given += [leaves[i] for i in gradient.df_input_captured_inputs]
        given += [outputs[i] for i in gradient.df_input_captured_outputs]
        found = dict(zip(gradient.df_output_vjps, as_list(run(gradient.df, *given)), strict=True))
    actual = [rushlight.zeros_like(leaves[i]) if found.get(i) is None else found[i] for i in wanted]
    assert_all_close(rushlight, case, actual, expected)
    return True


def is_suitable(op):
    return op.has("gradient") and not op.seeded and not op.family.startswith("sparse")


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted({op.family for op in OPS if is_suitable(op)}))
def test_the_table(family):
    compared = 0
    with Report() as report, warnings.catch_warnings(action="ignore"):
        for op in (op for op in OPS if op.family == family and is_suitable(op)):
            for case in cases_of(op, op.samples, op.dtypes[:1]):
                if is_transformable(rushlight, case):
                    with report.trying(case, "symbolic"):
                        compared += holds(case)
    assert compared > 0
