"""Shapes as tensors, which stay run-time values in a trace."""

from typing import Any

import rushlight
from rushlight import Tensor


def shape_as_tensor(x: Tensor) -> Tensor:
    return rushlight.tensor(list(x.shape), dtype=rushlight.int64)


def reshape_from_tensor_shape(x: Tensor, shape: Tensor) -> Tensor:
    sizes: Any = shape.unbind()
    return x.reshape(sizes)
