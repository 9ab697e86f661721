"""How many elements a function of `rushlight._utils` would go through, told before it is called.

A tensor can repeat one element without end, so its size says nothing of the file's.
"""

from __future__ import annotations

import math
from typing import Any

from rushlight import _utils
from rushlight._C import Tensor, _io
from rushlight.nn.parameter import Parameter
from rushlight.storage import is_storage, untyped

_VIEWS = _utils._rebuild_tensor, _utils._rebuild_tensor_v2, _utils._rebuild_tensor_v3
_SHARE_FIRST_ARGUMENT = (
    *_VIEWS,
    _utils._rebuild_qtensor,
    _utils._rebuild_parameter,
    _utils._rebuild_parameter_with_state,
    Parameter,
)


def _count(*sizes_and_strides: Any) -> int:
    for numbers in sizes_and_strides:
        if not isinstance(numbers, list | tuple) or not all(type(n) is int for n in numbers):
            raise TypeError("expected sizes and strides to be sequences of integers")
        _io.check_stored_rank(len(numbers))
    return math.prod(sizes_and_strides[0])


def _in_view(storage: Any, size: Any, stride: Any) -> int:
    count = _count(size, stride)
    return 0 if untyped(storage).device.type == "meta" else count


def _in_tensors(value: Any) -> int:
    pending, count, has_data = [value], 0, False
    while pending:
        part = pending.pop()
        if isinstance(part, Tensor):
            count += max([part.numel(), *part.shape])
            has_data |= not part.is_meta
        elif isinstance(part, list | tuple | set | frozenset | dict):
            pending += dict.items(part) if isinstance(part, dict) else part
        elif is_storage(part):
            count += untyped(part).nbytes()
            has_data = True
    # Beside a tensor with data, one on the meta device may be given memory.
    return count if has_data else 0


def _in_result(function: Any, arguments: tuple[Any, ...]) -> int:
    match function, arguments:
        case _utils._rebuild_tensor_v2, [storage, _, size, stride, _, _, flags] if flags:
            return _in_view(storage, size, stride)
        case _utils._rebuild_tensor_v3, [storage, _, size, stride, _, _, _, flags] if flags:
            return _in_view(storage, size, stride)
        case _utils._rebuild_qtensor, [storage, _, size, stride, *_]:
            return _in_view(storage, size, stride)
        case _utils._rebuild_sparse_tensor, [_, parts]:
            if type(parts) is not tuple:
                raise TypeError("expected the parts of a sparse tensor in a tuple")
            _count(parts[3] if isinstance(parts[2], Tensor) else parts[2])
        case _utils._rebuild_meta_tensor_no_storage, [_, size, stride, *_]:
            _count(size, stride)
        case _, [_, _, size, stride, *_] if function in (*_VIEWS, _utils._rebuild_wrapper_subclass):
            _count(size, stride)
    return 0


def elements_in_call(function: Any, arguments: tuple[Any, ...]) -> int:
    """The plain data among the arguments must have been paid for, since this walks it."""
    # Any other tensor may be copied, checked, or printed in an error.
    unread = 1 if function in _SHARE_FIRST_ARGUMENT else 0
    return max(_in_result(function, arguments), 0) + _in_tensors(arguments[unread:])
