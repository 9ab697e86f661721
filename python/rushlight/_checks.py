"""Assertions and size arithmetic in the forms that a compiler could follow."""

from __future__ import annotations

import math
import operator

from rushlight._C import Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    _Message = Callable[[], str] | str | None

sym_max, sym_min, sym_sum = max, min, sum


# Unlike `int`, `float` and `operator.index`, these three keep a traced size a run-time value.
def sym_int(value: Any) -> int:
    return math.trunc(value) if isinstance(value, int | float) else int(value)


def sym_float(value: Any) -> float:
    return value * 1.0 if isinstance(value, int | float) else float(value)


def as_index(value: Any) -> int:
    return value if isinstance(value, int) else operator.index(value)


def sym_not(value: bool) -> bool:
    return not value


def sym_ite(condition: bool, if_true: object, if_false: object) -> object:
    return if_true if condition else if_false


def _check_with(error_type: type[Exception], cond: object, message: _Message = None) -> None:
    if not cond:
        raise error_type(message() if callable(message) else message or "a check failed")


def _check(cond: bool, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_value(cond: bool, message: _Message = None) -> None:
    _check_with(ValueError, cond, message)


def _check_is_size(i: int, message: _Message = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: _Message = None
) -> None:
    _check_with(error_type, cond.is_meta or cond.all(), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert(condition: object, message: str) -> None:
    _check_with(AssertionError, condition, message)


def _assert_async(input: Tensor, assert_msg: str | None = None) -> None:
    _check_with(RuntimeError, input.is_meta or input, assert_msg)
