"""Dropout layers, and the other layer that draws noise: gumbel_softmax."""

import warnings

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
    "gumbel_softmax",
]


def _checked(p: float) -> float:
    if p < 0 or p > 1:
        raise ValueError(f"expected a dropout probability from 0 to 1, but got {p}")
    return p


def _drop_channels(
    input: Tensor, p: float, training: bool, inplace: bool, is_batch: bool
) -> Tensor:
    batch = input if is_batch else input.unsqueeze(0)
    if inplace:
        ops.feature_dropout_(batch, _checked(p), training)
        return input
    dropped = ops.feature_dropout(batch, _checked(p), training)
    return dropped if is_batch else dropped.squeeze(0)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return (ops.dropout_ if inplace else ops.dropout)(input, _checked(p), training)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.dim() not in (2, 3):
        raise RuntimeError(
            f"dropout1d: expected 2 or 3 dimensions, but got shape {tuple(input.shape)}"
        )
    return _drop_channels(input, p, training, inplace, is_batch=input.dim() == 3)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.dim() != 4:
        warnings.warn(
            f"dropout2d: shape {tuple(input.shape)} is read as (batch, channels, ...)", stacklevel=2
        )
    return _drop_channels(input, p, training, inplace, is_batch=True)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.dim() not in (4, 5):
        warnings.warn(
            f"dropout3d: shape {tuple(input.shape)} is read as (channels, ...)", stacklevel=2
        )
    return _drop_channels(input, p, training, inplace, is_batch=input.dim() == 5)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    return (ops.alpha_dropout_ if inplace else ops.alpha_dropout)(input, _checked(p), training)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    op = ops.feature_alpha_dropout_ if inplace else ops.feature_alpha_dropout
    return op(input, _checked(p), training)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """`eps` has no effect, as in PyTorch."""
    soft = ((logits - logits.new_empty(logits.shape).exponential_().log()) / tau).softmax(dim)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())
