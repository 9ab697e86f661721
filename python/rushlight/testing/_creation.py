"""Random tensors of any dtype and layout in memory."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor


def make_tensor(
    *shape: Any,
    dtype: Any,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Uniform in [low, high), by default about [-9, 9], as far as the dtype reaches."""
    sizes = list(shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape)
    is_inexact = dtype.is_floating_point or dtype.is_complex
    if noncontiguous and memory_format is not None:
        raise ValueError("give noncontiguous or memory_format, not both")
    if requires_grad and not is_inexact:
        raise ValueError(f"a tensor of {dtype} cannot require grad")
    if is_inexact:
        least, beyond = rushlight.finfo(dtype).min, rushlight.finfo(dtype).max
    elif dtype == rushlight.bool:
        least, beyond = 0, 2
    else:
        least, beyond = rushlight.iinfo(dtype).min, min(rushlight.iinfo(dtype).max + 1, 2**63 - 1)
    low = max(-9 if low is None else low, least)
    high = min((9 if is_inexact else 10) if high is None else high, beyond)
    if not (low < high or (low == high and is_inexact)):
        raise ValueError(f"no value of {dtype} lies in [{low}, {high})")
    has_gaps = noncontiguous and math.prod(sizes) > 1
    if has_gaps:
        sizes[-1] *= 2
    if is_inexact:
        result = rushlight.empty(sizes, dtype=dtype, device=device)
        parts = rushlight.view_as_real(result) if dtype.is_complex else result
        if high - low <= beyond:
            parts.uniform_(low, high)
        else:
            parts.uniform_(low / 2, high / 2).mul_(2)
    else:
        bounds = math.ceil(low), math.ceil(high)
        result = rushlight.randint(*bounds, sizes, dtype=dtype, device=device)
    if has_gaps:
        result = result[..., 1::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    if exclude_zero:
        result.masked_fill_(result == 0, rushlight.finfo(dtype).tiny if is_inexact else 1)
    return result.requires_grad_(requires_grad)
