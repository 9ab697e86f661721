"""Losses that keep pairs and triplets of samples apart by a margin."""

from collections.abc import Callable

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.nn._reduction import get_enum

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ops.hinge_embedding_loss(
        input, target, margin, get_enum(reduction, size_average, reduce)
    )


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    return ops.cosine_embedding_loss(input1, input2, target, margin, how)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    return ops.margin_ranking_loss(input1, input2, target, margin, how)


def _positive(margin: float) -> float:
    if margin <= 0:
        raise ValueError(f"a triplet loss needs a positive margin, but got {margin}")
    return margin


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    how = get_enum(reduction, size_average, reduce)
    return ops.triplet_margin_loss(anchor, positive, negative, _positive(margin), p, eps, swap, how)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    how, margin = get_enum(reduction), _positive(margin)
    ranks = anchor.dim(), positive.dim(), negative.dim()
    if len(set(ranks)) > 1:
        raise RuntimeError(
            f"the tensors of a triplet must have one number of dimensions, but have {ranks}"
        )
    distance = distance_function or ops.pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return ops._reduce_loss((margin + near - far).clamp_min(0), how)
