"""Holds each transform of a table entry against plain calls, which PyTorch vouches for."""

import io

import numpy as np
import torch

from tests.ops.checks import Report, function_of, outcome, tensors_in
from tests.ops.compare import TOLERANCES, assert_close, assert_same, dtype_name
from tests.ops.inputs import (
    Call,
    Case,
    cases_of,
    draw,
    first_cases,
    from_numpy,
    is_inexact,
    to_numpy,
)
from tests.ops.table import T

SLACK = 50


class CallWith(Call):
    """The sample's arguments, around the given tensors."""

    def __init__(self, case, lib, leaves):
        self._given = iter(leaves)
        super().__init__(case, lib)

    def _tensor(self, spec):
        tensor = next(self._given)
        return spec.convert(tensor) if spec.convert else tensor


def as_function(lib, case):
    """The call as a function from its tensors to a tuple of tensors. It changes no argument."""

    def function(*leaves):
        call = CallWith(case, lib, [leaf.clone() for leaf in leaves])
        return tuple(tensors_in(lib, call.run(function_of(case.op))))

    return function


def is_transformable(lib, case):
    """Whether it is a call on dense tensors that gives dense tensors of known values."""
    call = Call(case, lib)
    results = tensors_in(lib, outcome(call, function_of(case.op)))
    everything = results + tensors_in(lib, [call.args, [*call.kwargs.values()]])
    dense = all(x.layout == lib.strided and not x.is_meta for x in everything)
    return (
        dense
        and results
        and call.leaves
        and case.op.has("values")
        and not case.op.family.startswith("sparse")
    )


def random_like(lib, tensors, seed):
    rng = np.random.default_rng(seed)
    return [from_numpy(lib, draw(T(*x.shape), dtype_name(x), rng), dtype_name(x)) for x in tensors]


def assert_all_close(lib, case, actual, expected):
    assert len(actual) == len(expected), f"{len(actual)} results instead of {len(expected)}"
    for ours, plain in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype), (
            f"{ours.dtype} {ours.shape}, not {plain.dtype} {plain.shape}"
        )
        tolerance = max(TOLERANCES.get(case.dtype, 0), TOLERANCES.get(dtype_name(plain), 0))
        assert_close(
            to_numpy(lib, ours), to_numpy(lib, plain), tolerance * case.op.tolerance * SLACK
        )


def differentiable_part(lib, case):
    """The call as a function of its differentiable tensors to its differentiable results."""
    leaves, whole = Call(case, lib, requires_grad=True).leaves, as_function(lib, case)
    kept = [y.requires_grad for y in whole(*leaves)]

    def function(*inputs):
        given = iter(inputs)
        results = whole(*(next(given) if x.requires_grad else x for x in leaves))
        return tuple(y for y, keeps in zip(results, kept, strict=True) if keeps)

    return function, tuple(x for x in leaves if x.requires_grad), any(kept)


def differentiable_cases(lib, op, dtypes):
    for case in cases_of(op, op.samples, dtypes):
        if is_transformable(lib, case) and differentiable_part(lib, case)[2]:
            yield case


def inner_product(lib, left, right):
    terms = [
        (to_numpy(lib, a).conj() * to_numpy(lib, b)).real for a, b in zip(left, right, strict=True)
    ]
    return sum(term.sum(dtype="float64") for term in terms), sum(abs(term).sum() for term in terms)


def check_forward_mode(lib, op):
    """Forward mode must be the transpose of reverse mode: <u, J v> = <J^T u, v>."""
    with Report() as report:
        for case in differentiable_cases(lib, op, ["float64", "complex128"]):
            function, inputs, _ = differentiable_part(lib, case)
            outputs = function(*inputs)
            tangents, cotangents = random_like(lib, inputs, 1), random_like(lib, outputs, 2)
            try:
                pulled = lib.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
            except RuntimeError:
                continue
            expected, scale = inner_product(lib, pulled, tangents)
            with report.trying(case, "jvp"):
                try:
                    _, pushed = lib.func.jvp(
                        function, tuple(x.detach() for x in inputs), tuple(tangents)
                    )
                except NotImplementedError:
                    # Forward mode comes from differentiating the gradient.
                    if op.has("second"):
                        raise
                    continue
                actual, _ = inner_product(lib, cotangents, pushed)
                precision = max(TOLERANCES.get(dtype_name(x), 0) for x in (*inputs, *outputs))
                agrees = abs(actual - expected) <= precision * SLACK * op.tolerance * (1 + scale)
                finite = all(np.isfinite(to_numpy(lib, y)).all() for y in outputs)
                assert agrees or not (finite and np.isfinite(expected)), (
                    f"<u, Jv> is {actual}, not {expected}"
                )


def check_finite_differences(lib, op):
    """gradcheck, on the samples that are smooth enough for PyTorch to pass it."""
    with Report() as report:
        for case in differentiable_cases(lib, op, ["float64"]):
            checkers = ["gradcheck", "gradgradcheck"] if op.has("second") else ["gradcheck"]
            for name in checkers:
                try:
                    getattr(torch.autograd, name)(
                        *differentiable_part(torch, case)[:2], fast_mode=True
                    )
                except (RuntimeError, ValueError):
                    break
                with report.trying(case, name):
                    getattr(lib.autograd, name)(*differentiable_part(lib, case)[:2], fast_mode=True)


def two_samples(lib, case):
    other = Case(case.op, case.sample, case.dtype)
    other.rng = np.random.default_rng(3)
    return Call(case, lib).leaves, Call(other, lib).leaves


def hold_vmap(lib, case, function, first, second, dims):
    second = [a if dim is None else b for a, b, dim in zip(first, second, dims, strict=True)]
    try:
        expected = [
            lib.stack(pair) for pair in zip(function(*first), function(*second), strict=True)
        ]
    except (RuntimeError, IndexError, ValueError):
        return  # The mixed sample is invalid, or the shapes depend on the data.
    batches = [
        a if dim is None else lib.stack([a, b], dim)
        for a, b, dim in zip(first, second, dims, strict=True)
    ]
    actual = lib.func.vmap(function, tuple(dims), randomness="same")(*batches)
    assert_all_close(lib, case, actual, expected)


def gradient_function(lib, case):
    """The gradients of a fixed loss, for the tensors that have any."""
    whole, marks = (
        as_function(lib, case),
        [x.requires_grad for x in Call(case, lib, requires_grad=True).leaves],
    )

    def loss(*leaves):
        parts = [y.real for y in whole(*leaves) if is_inexact(dtype_name(y))]
        return sum(((y * y).sum() for y in parts), lib.zeros(()))

    return lib.func.grad(loss, tuple(i for i, mark in enumerate(marks) if mark))


def check_vmap(lib, op):
    with Report() as report:
        for case in first_cases(op, op.samples):
            if not is_transformable(lib, case):
                continue
            first, second = two_samples(lib, case)
            count = len(first)
            alone = [[-1 if i == k else None for i in range(count)] for k in range(count)]
            # Random numbers follow the order of memory, which stacking last does not keep.
            for dims in [[0] * count, *([] if op.seeded else alone)]:
                with report.trying(case, f"vmap over {dims}"):
                    hold_vmap(lib, case, as_function(lib, case), first, second, dims)
        for case in differentiable_cases(lib, op, ["float64"]) if op.has("gradient") else ():
            first, second = two_samples(lib, case)
            with report.trying(case, "vmap of grad"):
                hold_vmap(
                    lib,
                    case,
                    gradient_function(lib, case),
                    first,
                    second,
                    [0] + [None] * (len(first) - 1),
                )


def check_functionalized(lib, op):
    with Report() as report:
        for case in first_cases(op, op.samples):
            if not is_transformable(lib, case):
                continue
            function, leaves = as_function(lib, case), Call(case, lib).leaves
            for remove in ("mutations", "mutations_and_views"):
                with report.trying(case, f"without {remove}"):
                    actual = lib.func.functionalize(function, remove=remove)(*leaves)
                    assert_all_close(lib, case, actual, function(*leaves))


def check_traced(lib, op):
    """Traced, saved and loaded, the call gives the same for the same tensors."""
    with Report() as report:
        for case in first_cases(op, op.samples):
            if not is_transformable(lib, case):
                continue
            with report.trying(case, "traced"), lib.no_grad():
                function, leaves = as_function(lib, case), tuple(Call(case, lib).leaves)
                saved = lib.jit.trace(function, leaves, check_trace=False).save_to_buffer()
                loaded = lib.jit.load(io.BytesIO(saved))
                lib.manual_seed(7)
                actual = loaded(*leaves)
                lib.manual_seed(7)
                assert_same(lib, case, actual, function(*leaves))
