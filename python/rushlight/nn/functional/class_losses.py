"""Losses over classes and label sequences."""

from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.nn._reduction import get_enum

__all__ = [
    "cross_entropy",
    "ctc_loss",
    "linear_cross_entropy",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
]


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ops.nll_loss(
        input, target, weight, get_enum(reduction, size_average, reduce), ignore_index
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    return ops.cross_entropy_loss(input, target, weight, how, ignore_index, label_smoothing)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """cross_entropy of a linear layer's output. `options` only tunes PyTorch's use of memory."""
    outputs = tuple(linear_weight.shape[:-1])
    ranks = (1, 2) if len(outputs) == 1 else (2,)
    if not outputs or input.dim() not in ranks or input.size(-1) != linear_weight.size(-1):
        raise RuntimeError(
            "linear_cross_entropy: cannot apply a linear_weight of shape "
            f"{tuple(linear_weight.shape)} to shape {tuple(input.shape)}"
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(
            f"linear_cross_entropy: expected a linear_bias of shape {outputs}, "
            f"but got {tuple(linear_bias.shape)}"
        )
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("linear_cross_entropy: ignore_index cannot apply to class probabilities")
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = ops.linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, outputs)
    ignored = -100 if ignore_index is None else ignore_index
    return ops.cross_entropy_loss(
        logits, target, weight, get_enum(reduction), ignored, label_smoothing
    )


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p must be 1 or 2, but got {p}")
    if weight is not None and weight.dim() != 1:
        raise ValueError(
            "multi_margin_loss: expected a weight with 1 dimension, "
            f"but got shape {tuple(weight.shape)}"
        )
    return ops.multi_margin_loss(input, target, p, margin, weight, how)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ops.multilabel_margin_loss(input, target, get_enum(reduction, size_average, reduce))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    losses = (1 - target) * input - ops.log_sigmoid(input)
    return ops._reduce_loss((losses if weight is None else losses * weight).mean(-1), how)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    return ops.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, get_enum(reduction), zero_infinity
    )
