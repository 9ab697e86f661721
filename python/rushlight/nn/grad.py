"""The gradients of convolutions, computed without a graph."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

_PerAxis = int | Sequence[int]


def _gradient(
    which: int, operands: Sequence[Tensor], windows: Sequence[_PerAxis], groups: int
) -> Tensor:
    grad_output, input, weight = operands
    stride, padding, dilation = ([x] if isinstance(x, int) else x for x in windows)
    wanted = [index == which for index in range(3)]
    return ops.convolution_backward(
        grad_output, input, weight, None, stride, padding, dilation, False, [0], groups, wanted
    )[which]


def _input_gradient(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _PerAxis = 1,
    padding: _PerAxis = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of a convolution for an input of this size."""
    operands = grad_output, grad_output.new_empty(1).expand(input_size), weight
    return _gradient(0, operands, (stride, padding, dilation), groups)


def _weight_gradient(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _PerAxis = 1,
    padding: _PerAxis = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of a convolution for a weight of this size."""
    operands = grad_output, input, grad_output.new_empty(1).expand(weight_size)
    return _gradient(1, operands, (stride, padding, dilation), groups)


conv1d_input = conv2d_input = conv3d_input = _input_gradient
conv1d_weight = conv2d_weight = conv3d_weight = _weight_gradient
