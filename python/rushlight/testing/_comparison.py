"""assert_close, for tensors, arrays and numbers inside any sequences and mappings."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight import Tensor

# (rtol, atol). Other dtypes must be equal.
_TOLERANCES = {
    rushlight.float16: (1e-3, 1e-5),
    rushlight.bfloat16: (1.6e-2, 1e-5),
    rushlight.float32: (1.3e-6, 1e-5),
    rushlight.complex64: (1.3e-6, 1e-5),
    rushlight.float64: (1e-7, 1e-7),
    rushlight.complex128: (1e-7, 1e-7),
}
_OLDER_TOLERANCES = {
    rushlight.float16: (1e-3, 1e-3),
    rushlight.float32: (1e-4, 1e-5),
    rushlight.float64: (1e-5, 1e-8),
}


def _leaves(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    both = actual, expected
    if all(isinstance(side, Mapping) for side in both):
        if unmatched := actual.keys() ^ expected.keys():
            raise AssertionError(f"The keys of the mappings{path} do not match: {unmatched}")
        keys = list(expected)
    elif all(isinstance(side, Sequence) and not isinstance(side, str) for side in both):
        if len(actual) != len(expected):
            lengths = f"{len(actual)} != {len(expected)}"
            raise AssertionError(f"The length of the sequences{path} mismatch: {lengths}")
        keys = list(range(len(expected)))
    else:
        yield actual, expected, path
        return
    for key in keys:
        yield from _leaves(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> list[Tensor]:
    both = actual, expected
    are_numbers = all(isinstance(side, numbers.Number) for side in both)
    if are_numbers and isinstance(actual, bool) == isinstance(expected, bool):
        widest = {float: rushlight.float64, complex: rushlight.complex128}
        return [rushlight.tensor(side, dtype=widest.get(type(side))) for side in both]
    is_related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    is_alike = is_related if allow_subclasses else type(actual) is type(expected)
    if is_alike and (isinstance(actual, Tensor) or hasattr(actual, "__array__")):
        return [rushlight.as_tensor(side).detach() for side in both]
    raise TypeError(f"cannot compare a {type(actual).__name__} with a {type(expected).__name__}")


def _greatest(kind: str, errors: Tensor, wrong: Tensor, allowed: float) -> str:
    errors = errors.masked_fill(~wrong, 0)
    at = errors.argmax()
    index = tuple(map(int, rushlight.unravel_index(at, errors.shape))) if errors.dim() else ()
    found = f"{errors.flatten()[at].item()} at index {index}"
    return f"Greatest {kind} difference: {found} (up to {allowed} allowed)"


def _difference(
    actual: Tensor, expected: Tensor, rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    actual, expected = (x.dequantize() if x.is_quantized else x for x in (actual, expected))
    if rtol is None or atol is None:
        defaults = [_TOLERANCES.get(side.dtype, (0, 0)) for side in (actual, expected)]
        rtol, atol = map(max, *defaults)
    common = rushlight.promote_types(actual.dtype, expected.dtype)
    actual, expected = (side.to_dense().to(common) for side in (actual, expected))
    wrong = actual != expected
    if rtol or atol or common in _TOLERANCES:
        wrong = wrong & ~rushlight.isclose(actual, expected, rtol, atol, equal_nan)
    if not (count := int(wrong.sum())):
        return None
    wide = rushlight.promote_types(common, rushlight.float64)
    errors = (actual.to(wide) - expected.to(wide)).abs()
    subject = "Tensor-likes" if wrong.dim() else "Scalars"
    lines = [
        f"{subject} are not {'close' if rtol or atol else 'equal'}!\n",
        f"Mismatched elements: {count} / {wrong.numel()} ({count / wrong.numel():.1%})",
        _greatest("absolute", errors, wrong, atol),
        _greatest("relative", errors / expected.to(wide).abs(), wrong, rtol),
    ]
    return "\n".join(lines)


def _mismatch(actual: Tensor, expected: Tensor, attributes: list[str]) -> str | None:
    for name in attributes:
        if name == "stride" and not actual.layout == expected.layout == rushlight.strided:
            continue
        ours, theirs = (
            x.stride() if name == "stride" else getattr(x, name) for x in (actual, expected)
        )
        if ours != theirs:
            return f"The values for attribute {name!r} do not match: {ours} != {theirs}."
    return None


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere."""
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"give both rtol and atol or neither, got {rtol=} and {atol=}")
    checked = dict(shape=True, layout=check_layout, stride=check_stride)
    checked.update(device=check_device, dtype=check_dtype)
    for ours, theirs, path in _leaves(actual, expected, ""):
        if ours is None or theirs is None:
            problem = None if ours is theirs else f"None mismatch: {ours} is not {theirs}"
        else:
            ours, theirs = _as_tensors(ours, theirs, allow_subclasses)
            problem = _mismatch(ours, theirs, [name for name in checked if checked[name]])
            if not (problem or ours.is_meta or theirs.is_meta):
                problem = _difference(ours.cpu(), theirs.cpu(), rtol, atol, equal_nan)
        if problem:
            problem += f"\n\nThe failure occurred for item {path}" if path else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older check: looser tolerances, and dtypes may differ."""
    warnings.warn("assert_allclose is deprecated: call assert_close", FutureWarning, stacklevel=2)
    if not isinstance(actual, Tensor):
        actual = rushlight.tensor(actual)
    if not isinstance(expected, Tensor):
        expected = rushlight.tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        defaults = (_OLDER_TOLERANCES.get(side.dtype, (0, 0)) for side in (actual, expected))
        rtol, atol = map(max, *defaults)
    limits: dict[str, Any] = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
    assert_close(actual, expected, **limits, check_dtype=False, msg=msg or None)
