"""The ways to name a loss's reduction: a word, an operator's number, or two older flags."""

import warnings

_NUMBERS = {"none": 0, "mean": 1, "sum": 2}


def get_enum(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> int:
    """The operators' number for a reduction. Either flag overrides the word."""
    if size_average is not None or reduce is not None:
        reduction = legacy_get_string(size_average, reduce)
    if reduction not in _NUMBERS:
        raise ValueError(f"expected a reduction among {tuple(_NUMBERS)}, but got {reduction!r}")
    return _NUMBERS[reduction]


def legacy_get_string(
    size_average: bool | None, reduce: bool | None, emit_warning: bool = True
) -> str:
    reduction = "mean" if size_average is None or size_average else "sum"
    if reduce is not None and not reduce:
        reduction = "none"
    if emit_warning:
        warnings.warn(
            f"size_average and reduce are deprecated: pass reduction={reduction!r}", stacklevel=4
        )
    return reduction


def legacy_get_enum(
    size_average: bool | None, reduce: bool | None, emit_warning: bool = True
) -> int:
    return _NUMBERS[legacy_get_string(size_average, reduce, emit_warning)]
