"""What it means for a result, or an exception, to equal PyTorch's."""

import re

import numpy as np
import torch

from tests.ops.inputs import to_numpy

# Both the relative and the absolute tolerance.
TOLERANCES = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "complex64": 4e-5,
    "float64": 1e-9,
    "complex128": 1e-9,
}

_MISSING_KERNEL = re.compile(
    r"not implemented|not (yet |currently )?support|unsupported|only support|low precision",
    re.IGNORECASE,
)


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def flatten(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def lacks_kernel(error):
    return isinstance(error, NotImplementedError) or bool(_MISSING_KERNEL.search(str(error)))


def assert_same_error(actual, expected):
    assert isinstance(actual, Exception), f"no error, but PyTorch raises {expected!r}"
    wanted = type(expected).__name__.lstrip("_")
    kinds = [kind.__name__.lstrip("_") for kind in type(actual).__mro__]
    assert wanted in kinds, f"raised {actual!r}, but PyTorch raises {expected!r}"
    assert wanted == "NotImplementedError" or "NotImplementedError" not in kinds, repr(actual)


def assert_close(actual, expected, tolerance):
    if np.array_equal(actual, expected):
        return
    with np.errstate(all="ignore"):
        if np.iscomplexobj(expected):
            close = np.isclose(actual, expected, tolerance, tolerance)
            close |= ~np.isfinite(expected) & ~np.isfinite(actual)
        elif expected.dtype.kind == "f":
            wide = actual.astype(np.float64), expected.astype(np.float64)
            close = np.isclose(*wide, tolerance, tolerance, equal_nan=True)
        else:
            close = actual == expected
    if not close.all():
        at = tuple(map(int, np.argwhere(~np.asarray(close))[0]))
        raise AssertionError(
            f"{close.size - close.sum()} of {close.size} values differ: "
            f"at {at} got {actual[at]}, PyTorch {expected[at]}"
        )


def assert_same_tensor(lib, actual, expected, tolerance, values=True, strides=True):
    assert isinstance(actual, lib.Tensor), f"got a {type(actual).__name__}, not a tensor"
    for name in ("dtype", "layout", "device", "shape"):
        ours, theirs = str(getattr(actual, name)), str(getattr(expected, name))
        assert ours == theirs, f"{name} is {ours}, PyTorch's is {theirs}"
    if values and not expected.is_meta:
        assert_close(to_numpy(lib, actual), to_numpy(torch, expected), tolerance)
    if strides and expected.layout == torch.strided and expected.numel():
        ours, theirs = actual.stride(), expected.stride()
        same = all(a == b or n == 1 for a, b, n in zip(ours, theirs, expected.shape, strict=True))
        assert same, f"strides are {ours}, PyTorch's are {theirs}, for shape {[*expected.shape]}"


def assert_same(lib, case, actual, expected, strides=True, factor=1):
    """Compares tensors, numbers and nested sequences of them."""
    op = case.op
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple), f"got a {type(actual).__name__}, not a sequence"
        assert len(actual) == len(expected), f"{len(actual)} results, PyTorch has {len(expected)}"
        for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            try:
                assert_same(lib, case, ours, theirs, strides, factor)
            except AssertionError as error:
                raise AssertionError(f"result {position}: {error}") from None
        for name in getattr(expected, "__match_args__", ()):
            assert hasattr(actual, name), f"the result has no field named {name}"
    elif isinstance(expected, torch.Tensor):
        coarsest = max(TOLERANCES.get(case.dtype, 0), TOLERANCES.get(dtype_name(expected), 0))
        tolerance, strides = coarsest * op.tolerance * factor, strides and op.has("strides")
        assert_same_tensor(lib, actual, expected, tolerance, op.has("values"), strides)
    elif isinstance(expected, float | complex):
        assert type(actual) is type(expected), f"got {actual!r}, PyTorch {expected!r}"
        tolerance = TOLERANCES.get(case.dtype, 1e-9) * op.tolerance
        assert_close(np.array(actual), np.array(expected), tolerance)
    else:
        assert repr(actual) == repr(expected), f"got {actual!r}, PyTorch {expected!r}"
