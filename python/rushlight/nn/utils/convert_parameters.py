"""A model's parameters as one vector, and back."""

from collections.abc import Iterable

import rushlight
from rushlight import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return rushlight.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its part of `vec`."""
    start = 0
    for parameter in parameters:
        parameter.data = vec.detach().narrow(0, start, parameter.numel()).view_as(parameter)
        start += parameter.numel()
