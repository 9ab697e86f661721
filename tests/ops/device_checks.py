"""Holds a table entry on the lazy device against the same calls on the CPU, on any back end."""

import contextlib

import rushlight
from rushlight.xla.core import xla_model
from tests.ops.checks import (
    Report,
    at_path,
    function_of,
    other_forms,
    outcome,
    pull_back,
    tensors_in,
)
from tests.ops.compare import TOLERANCES, assert_close, dtype_name, flatten
from tests.ops.inputs import Call, cases_of, first_cases, to_numpy

DEVICE = "xla"


def is_dense(case):
    """Whether the call takes and gives only what the device can hold, and names no device."""
    call = Call(case, rushlight)
    given = [call.args, [*call.kwargs.values()]]
    tensors = tensors_in(rushlight, [outcome(call, function_of(case.op)), given])
    is_plain = all(x.layout == rushlight.strided and not x.is_meta for x in tensors)
    names_device = "device" in call.kwargs or "cpu" in [x for x in call.args if isinstance(x, str)]
    return is_plain and "sparse" not in str(case.op) and not names_device


def observe(case, function, device, layout, with_gradients):
    """The call's results, its inputs afterwards and its gradients; or the error that it raises."""
    call = Call(case, rushlight, layout, with_gradients, device)
    try:
        with rushlight.device(device):
            seen = flatten(call.run(function))
            outputs = [x for x in tensors_in(rushlight, seen) if x.requires_grad]
            inputs = [leaf for leaf in call.leaves if leaf.requires_grad]
            if outputs:
                seen += pull_back(rushlight, outputs, inputs, 1, False, device)[0]
        if device == DEVICE:
            xla_model.mark_step(wait=True)
    except Exception as error:
        with contextlib.suppress(Exception):
            xla_model.wait_device_ops()
        return error, call.leaves
    return seen + call.leaves, call.leaves


def shared_inputs(tensor, leaves):
    return [tensor.untyped_storage() == leaf.untyped_storage() for leaf in leaves]


def hold_on_device(case, function, layout="plain", with_gradients=False, slack=1):
    op = case.op
    expected, cpu_leaves = observe(case, function, "cpu", layout, with_gradients)
    actual, leaves = observe(case, function, DEVICE, layout, with_gradients)
    if isinstance(expected, Exception):
        assert type(actual) is type(expected), f"got {actual!r} instead of {expected!r}"
        return
    if isinstance(actual, Exception):
        raise actual
    assert len(actual) == len(expected), f"{len(actual)} results instead of {len(expected)}"
    # The device has random numbers of its own.
    has_values = op.has("values") and not op.seeded
    for ours, plain in zip(actual, expected, strict=True):
        tolerance = TOLERANCES.get(case.dtype, 1e-9) * op.tolerance * slack
        if not isinstance(plain, rushlight.Tensor):
            if isinstance(plain, float | complex):
                ours, plain = rushlight.tensor(ours), rushlight.tensor(plain)
                assert_close(ours.numpy(), plain.numpy(), max(tolerance, 1e-6))
            else:
                assert type(ours) is type(plain), f"got {ours!r} instead of {plain!r}"
                assert not isinstance(plain, int) or ours == plain, f"got {ours}, not {plain}"
            continue
        facts = [
            (x.dtype, x.requires_grad, x.dim() if op.seeded else x.shape) for x in (ours, plain)
        ]
        assert facts[0] == facts[1], f"got {facts[0]} instead of {facts[1]}"
        if op.has("aliasing") and plain.numel() and not with_gradients:
            assert shared_inputs(ours, leaves) == shared_inputs(plain, cpu_leaves), "other aliases"
        values = ours.detach().cpu()
        if has_values:
            tolerance = max(tolerance, TOLERANCES.get(dtype_name(plain), 0) * op.tolerance * slack)
            assert_close(to_numpy(rushlight, values), to_numpy(rushlight, plain), tolerance)


def check_on_device(op, dtypes=None, slack=1):
    """Values, errors, aliasing, in-place forms and gradients. `slack` scales the tolerances."""
    function, first = function_of(op), [x for x in first_cases(op, op.samples) if is_dense(x)]
    with Report() as report:
        for case in filter(is_dense, cases_of(op, op.samples, dtypes or op.dtypes)):
            with report.trying(case, "values"):
                hold_on_device(case, function, slack=slack)
        for case in filter(is_dense, first_cases(op, op.errors)):
            with report.trying(case, "error"):
                hold_on_device(case, function)
        for case in first:
            if op.has("layouts"):
                with report.trying(case, "strided inputs"):
                    hold_on_device(case, function, "strided", slack=slack)
            if op.has("gradient"):
                with report.trying(case, "gradients"):
                    hold_on_device(case, function, with_gradients=True, slack=5 * slack)
            for path in () if op.call else other_forms(op):
                if path.endswith("_"):
                    with report.trying(case, path):
                        hold_on_device(case, at_path(path), slack=slack)
