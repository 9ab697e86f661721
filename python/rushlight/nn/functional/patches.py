"""Cutting images into patches, and adding patches up into images."""

from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = ["fold", "unfold"]

Sizes = int | Sequence[int]


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    return ops.im2col(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    return ops.col2im(input, output_size, kernel_size, dilation, padding, stride)
