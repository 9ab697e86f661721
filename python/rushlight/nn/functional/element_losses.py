"""Losses that compare a prediction with its target element by element."""

import math
import warnings

from rushlight._C import Tensor, _transforms
from rushlight._C import _VariableFunctions as ops
from rushlight.nn._reduction import get_enum

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "gaussian_nll_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
]

_NONE, _MEAN, _SUM = map(get_enum, ("none", "mean", "sum"))


def _warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        warnings.warn(
            f"the target's shape {tuple(target.shape)} "
            f"differs from the input's {tuple(input.shape)}: "
            "they are broadcast, which is rarely what a loss should do",
            stacklevel=3,
        )


def _check_shape(name: str, tensor: Tensor, input: Tensor) -> None:
    if tensor.shape != input.shape:
        raise ValueError(
            f"expected a {name} of the input's shape {tuple(input.shape)}, "
            f"but got {tuple(tensor.shape)}"
        )


def _weighted_mean_or_sum(losses: Tensor, weight: Tensor, how: int) -> Tensor:
    if how == _MEAN:
        return (losses * weight).sum() / weight.sum()
    return ops._reduce_loss(losses * weight, how)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    _warn_if_broadcast(input, target)
    how = get_enum(reduction, size_average, reduce)
    if weight is None:
        return ops.mse_loss(input, target, how)
    _check_shape("weight", weight, input)
    return _weighted_mean_or_sum(ops.mse_loss(input, target, _NONE), weight, how)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    _warn_if_broadcast(input, target)
    how = get_enum(reduction, size_average, reduce)
    if weight is None:
        return ops.l1_loss(input, target, how)
    _check_shape("weight", weight, input)
    return _weighted_mean_or_sum(ops.l1_loss(input, target, _NONE), weight, how)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    _warn_if_broadcast(input, target)
    return ops.smooth_l1_loss(input, target, get_enum(reduction, size_average, reduce), beta)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    _warn_if_broadcast(input, target)
    how = get_enum(reduction)
    if weight is None:
        return ops.huber_loss(input, target, how, delta)
    _check_shape("weight", weight, input)
    # Unlike the two losses above, this one's mean is over the elements and not the weights.
    return ops._reduce_loss(ops.huber_loss(input, target, _NONE, delta) * weight, how)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _check_shape("target", target, input)
    return ops.binary_cross_entropy(
        input, target, weight, get_enum(reduction, size_average, reduce)
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _check_shape("target", target, input)
    how = get_enum(reduction, size_average, reduce)
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, how)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ops.soft_margin_loss(input, target, get_enum(reduction, size_average, reduce))


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    return ops.poisson_nll_loss(input, target, log_input, full, eps, how)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    if reduction == "batchmean":
        total = ops.kl_div(input, target, _SUM, log_target=log_target)
        return total / input.size(0) if input.dim() else total
    if reduction == "mean" and size_average is None and reduce is None:
        warnings.warn(
            "kl_div: 'mean' divides by all elements; the divergence itself is 'batchmean'",
            stacklevel=2,
        )
    return ops.kl_div(
        input, target, get_enum(reduction, size_average, reduce), log_target=log_target
    )


def _variances_for(input: Tensor, var: Tensor | float) -> Tensor:
    if not isinstance(var, Tensor):
        var = ops.full_like(input, var)
    if var.shape == input.shape[:-1] != input.shape:
        var = var.unsqueeze(-1)
    shared = [ours for ours, theirs in zip(var.shape, input.shape, strict=False) if ours != theirs]
    if var.dim() != input.dim() or shared not in ([], [1]):
        raise ValueError(
            f"gaussian_nll_loss: a var of shape {tuple(var.shape)} "
            f"does not suit shape {tuple(input.shape)}"
        )
    if not var.is_meta and _transforms.innermost() is None and (var < 0).any():
        raise ValueError(f"gaussian_nll_loss: var must not be negative, but has {var.min().item()}")
    return var


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    how, var = get_enum(reduction), _variances_for(input, var)
    # The bound changes the value alone, so that a vanishing variance can still recover.
    var = var.detach().clamp_min(eps) + (var - var.detach())
    losses = (var.log() + (input - target).square() / var) / 2
    return ops._reduce_loss(losses + math.log(2 * math.pi) / 2 if full else losses, how)
