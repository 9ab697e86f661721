"""Holds one entry of the table against PyTorch. Each check reports all its failing cases."""

import contextlib
import warnings

import numpy as np
import pytest
import torch

from tests.ops.compare import assert_same, assert_same_error, dtype_name, flatten, lacks_kernel
from tests.ops.inputs import (
    LAYOUTS,
    Call,
    cases_of,
    draw,
    first_cases,
    from_numpy,
    resolve,
    to_numpy,
)
from tests.ops.table import T

GRADIENT_SLACK = 5


class Report(contextlib.AbstractContextManager):
    """Collects failures, so that one bad sample does not hide the next."""

    def __init__(self):
        self.failures = []
        self._quiet = warnings.catch_warnings(action="ignore")

    @contextlib.contextmanager
    def trying(self, case, how=""):
        try:
            yield
        except AssertionError as error:
            self.failures.append(f"{case}, {how}: {error}")
        except Exception as error:
            self.failures.append(f"{case}, {how}: raised {error!r}")

    def __enter__(self):
        self._quiet.__enter__()
        return self

    def __exit__(self, kind, error, traceback):
        self._quiet.__exit__(kind, error, traceback)
        if self.failures and kind is None:
            lines = [f"{len(self.failures)} failed", *(line[:600] for line in self.failures[:8])]
            pytest.fail("\n".join(lines), pytrace=False)


def at_path(path):
    def call(lib, *args, **kwargs):
        if not path.startswith("Tensor."):
            return resolve(lib, path)(*args, **kwargs)
        member = getattr(args[0], path.removeprefix("Tensor."))
        return member(*args[1:], **kwargs) if callable(member) else member

    return call


def function_of(op):
    return op.call or at_path(op.name)


def outcome(call, function, **extra):
    try:
        return call.run(function, **extra)
    except Exception as error:
        return error


def tensors_in(lib, result):
    return [item for item in flatten(result) if isinstance(item, lib.Tensor)]


def aliases(call, result):
    """For each dense result with elements, the inputs whose storage it shares."""
    homes = [leaf.untyped_storage().data_ptr() for leaf in call.leaves]
    return [
        [at for at, home in enumerate(homes) if home == tensor.untyped_storage().data_ptr()]
        for tensor in tensors_in(call.lib, result)
        if tensor.layout == call.lib.strided and tensor.numel()
    ]


def hold(lib, case, function, layout="plain"):
    """Runs one call on both sides, and returns whether PyTorch accepts it."""
    theirs, ours = Call(case, torch, layout), Call(case, lib, layout)
    expected = outcome(theirs, function)
    if isinstance(expected, Exception):
        actual = outcome(ours, function)
        if not lacks_kernel(expected):
            assert_same_error(actual, expected)
        return False
    actual = ours.run(function)
    strides = layout == "plain" or case.op.has("layout_strides")
    assert_same(lib, case, actual, expected, strides)
    if case.op.has("aliasing") and strides:
        got, wanted = aliases(ours, actual), aliases(theirs, expected)
        assert got == wanted, f"results share the memory of inputs {got}, PyTorch's {wanted}"
    try:
        assert_same(lib, case, ours.leaves, theirs.leaves, strides=False)
    except AssertionError as error:
        raise AssertionError(f"the inputs after the call: {error}") from None
    return True


def check_values(lib, op):
    function = function_of(op)
    with Report() as report:
        for sample in op.samples:
            refused = []
            cases = list(cases_of(op, [sample], op.dtypes))
            for case in cases:
                with report.trying(case, "values"):
                    if not hold(lib, case, function):
                        refused.append(case)
            if len(refused) == len(cases):
                why = outcome(Call(cases[0], torch), function) if cases else "it allows no dtype"
                report.failures.append(f"{op.name}{sample} never runs on PyTorch: {why!r}")
        for case in first_cases(op, op.large):
            with report.trying(case, "values"):
                assert hold(lib, case, function), "PyTorch refuses this sample"
        for case in first_cases(op, [*op.samples, *op.large]) if op.has("layouts") else ():
            for layout in LAYOUTS[1:]:
                with report.trying(case, f"{layout} inputs"):
                    hold(lib, case, function, layout)
        for case in first_cases(op, op.errors):
            with report.trying(case, "error"):
                expected = outcome(Call(case, torch), function)
                assert isinstance(expected, Exception), "PyTorch accepts this sample"
                assert_same_error(outcome(Call(case, lib), function), expected)


def other_forms(op):
    """The paths of the method and in-place forms that PyTorch has."""
    space, _, name = op.name.rpartition(".")
    forms = [("Tensor", name)] if op.has("method") and not space else []
    if op.has("inplace"):
        forms.append((space or "Tensor", f"{name}_"))
    return [f"{owner}.{form}" for owner, form in forms if hasattr(resolve(torch, owner), form)]


def hold_out(lib, case, function):
    plain = outcome(Call(case, torch), function)
    if not isinstance(plain, torch.Tensor | tuple) or not flatten(plain):
        return
    if not all(getattr(item, "layout", None) == torch.strided for item in flatten(plain)):
        return

    def run(side, sized):
        layout = "strided" if sized else "plain"
        outs = tuple(
            from_numpy(side, np.zeros(item.shape if sized else 0), dtype_name(item), layout)
            for item in flatten(plain)
        )
        out = outs if isinstance(plain, tuple) else outs[0]
        return outs, outcome(Call(case, side), function, out=out)

    for sized in (False, True):
        _, returned = run(torch, sized)
        if isinstance(returned, Exception) or returned is None:
            return
        actual, returned = run(lib, sized)
        if isinstance(returned, Exception):
            raise returned
        assert all(a is b for a, b in zip(flatten(returned), actual, strict=True)), "not `out`"
        assert_same(lib, case, actual, flatten(plain), strides=False)


def hold_meta(lib, case, function):
    """Meta results must describe what the CPU gives, wherever PyTorch has a meta kernel."""
    try:
        on_meta = flatten(Call(case, torch, device="meta").run(function))
        expected = flatten(Call(case, torch).run(function))
    except Exception:
        return
    actual = flatten(Call(case, lib, device="meta").run(function))
    assert len(actual) == len(expected), f"{len(actual)} results, PyTorch has {len(expected)}"
    for ours, theirs, meta in zip(actual, expected, on_meta, strict=True):
        if isinstance(meta, torch.Tensor) and meta.is_meta:
            got = ours.is_meta, tuple(ours.shape), dtype_name(ours)
            wanted = [(True, tuple(item.shape), dtype_name(item)) for item in (theirs, meta)]
            assert got in wanted, f"(is_meta, shape, dtype) is {got}, PyTorch's is {wanted[0]}"


def check_forms(lib, op):
    function = function_of(op)
    cases = first_cases(op, op.samples)
    with Report() as report:
        for path in () if op.call else other_forms(op):
            for case in cases:
                with report.trying(case, path):
                    # A form may take other arguments than the function does.
                    refusal = outcome(Call(case, torch), at_path(path))
                    if not isinstance(refusal, TypeError | AttributeError):
                        hold(lib, case, at_path(path))
        for case in cases:
            if op.has("out") and not op.call and not op.name.startswith("Tensor."):
                with report.trying(case, "out="):
                    hold_out(lib, case, function)
            if op.has("meta"):
                with report.trying(case, "meta device"):
                    hold_meta(lib, case, function)


def pull_back(lib, outputs, inputs, seed, create_graph, device="cpu"):
    """Gradients for seeded random cotangents, with zeros for unused inputs; and the cotangents."""
    cotangents = []
    outputs = [item if item.layout == lib.strided else item.to_dense() for item in outputs]
    for position, output in enumerate(outputs):
        dtype = dtype_name(output)
        weights = draw(T(*output.shape), dtype, np.random.default_rng([seed, position]))
        cotangents.append(
            from_numpy(lib, weights, dtype, device=device).requires_grad_(create_graph)
        )
    live = [at for at, output in enumerate(outputs) if output.requires_grad]
    gradients = [None] * len(inputs)
    if live:
        roots, weights = [outputs[at] for at in live], [cotangents[at] for at in live]
        gradients = lib.autograd.grad(
            roots, inputs, weights, create_graph=create_graph, allow_unused=True
        )
    pairs = zip(gradients, inputs, strict=True)
    return [lib.zeros_like(x) if g is None else g for g, x in pairs], cotangents


def derivatives(lib, case, order, wanted=None, layout="plain"):
    """Derivatives of the results that `wanted` marks (by default, all that require grad)."""
    call = Call(case, lib, layout, requires_grad=True)
    inputs = [leaf for leaf in call.leaves if leaf.requires_grad]
    results = tensors_in(lib, call.run(function_of(case.op)))
    marks = [result.requires_grad for result in results]
    outputs = [result for result, mark in zip(results, wanted or marks, strict=True) if mark]
    gradients, cotangents = pull_back(lib, outputs, inputs, 1, order == 2)
    if order == 2:
        gradients, _ = pull_back(lib, gradients, inputs + cotangents, 2, False)
    return gradients, marks


def hold_derivatives(lib, case, order, layout="plain"):
    try:
        expected, wanted = derivatives(torch, case, order, layout=layout)
    except RuntimeError:
        return  # PyTorch has no such derivative, or refuses the sample in this dtype.
    actual, marks = derivatives(lib, case, order, wanted, layout)
    assert marks == wanted, f"requires_grad of the results is {marks}, PyTorch's is {wanted}"
    assert_same(lib, case, actual, expected, strides=False, factor=GRADIENT_SLACK**order)


def check_gradients(lib, op):
    plans = [
        (1, "plain", [*op.samples, *op.large], ["float32"]),
        (1, "plain", op.samples, ["float64", "complex128"]),
    ]
    if op.has("layouts"):
        plans.append((1, "transposed", op.samples, ["float32"]))
    if op.has("second"):
        plans.append((2, "plain", op.samples, ["float64"]))
    with Report() as report:
        for order, layout, samples, dtypes in plans:
            for case in cases_of(op, samples, dtypes):
                with report.trying(case, f"derivative {order} on {layout} inputs"):
                    hold_derivatives(lib, case, order, layout)


def bits(lib, case):
    results = tensors_in(lib, Call(case, lib).run(function_of(case.op)))
    if case.op.has("gradient") and case.dtype == "float32":
        with contextlib.suppress(NotImplementedError):
            results += derivatives(lib, case, 1)[0]
    return [to_numpy(lib, result).tobytes() for result in results]


def check_threads(lib, op):
    original = lib.get_num_threads()
    with Report() as report:
        for case in first_cases(op, op.large):
            with report.trying(case, "threads"):
                found = {}
                for count in (1, 2, 5):
                    lib.set_num_threads(count)
                    found[count] = bits(lib, case)
                    assert found[count] == found[1], f"bits differ between 1 and {count} threads"
            lib.set_num_threads(original)
