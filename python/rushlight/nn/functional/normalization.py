"""Normalisation layers whose signatures differ from their operators', and those made of others."""

import math

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = ["batch_norm", "instance_norm", "local_response_norm", "normalize"]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training and input.dim() > 1 and input.numel() == input.size(1) > 0:
        raise ValueError(
            "batch_norm: training needs more than 1 value per channel, "
            f"but got shape {tuple(input.shape)}"
        )
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive (or 0 in evaluation), but got {eps}")
    return ops.batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps, False
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if use_input_stats and math.prod(input.shape[2:]) == 1:
        raise ValueError(
            "instance_norm: statistics need more than 1 spatial element, "
            f"but got shape {tuple(input.shape)}"
        )
    return ops.instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, False
    )


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    if input.dim() < 3:
        raise ValueError(
            "local_response_norm: expected at least 3 dimensions, "
            f"but got shape {tuple(input.shape)}"
        )
    if input.numel() == 0:
        return input
    # Channels become the rows of one image, and an even window reaches further back than ahead.
    squares = (input * input).flatten(2).unsqueeze(1)
    energy = ops.avg_pool2d(squares, (size, 1), 1, (size // 2, 0))[:, 0, : input.size(1)]
    return input / (k + alpha * energy.reshape(input.shape)).pow(beta)


def normalize(
    input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    length = input.norm(p, dim, keepdim=True).clamp_min(eps)
    return input / length if out is None else ops.div(input, length, out=out)
