"""Broadcasting of parameters, and conversions between their forms."""

from __future__ import annotations

import functools
import numbers
from typing import Any

import rushlight
from rushlight import Tensor

euler_constant = 0.5772156649015329


class lazy_property(functools.cached_property[Any]):
    """Computed once, and recorded by autograd even if it is first read under no_grad."""

    def __init__(self, wrapped: Any) -> None:
        super().__init__(rushlight.enable_grad()(wrapped))


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the first tensor's dtype, or else the default one."""
    for value in values:
        if not isinstance(value, Tensor | numbers.Number):
            raise ValueError(f"parameters must be tensors or numbers, got {type(value).__name__}")
    model = next((x for x in values if isinstance(x, Tensor)), None)
    make = (rushlight.empty(()) if model is None else model).new_tensor
    return rushlight.broadcast_tensors(*(x if isinstance(x, Tensor) else make(x) for x in values))


def _sum_rightmost(value: Any, dim: int) -> Any:
    return value.flatten(-dim).sum(-1) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return rushlight.empty(shape, dtype=dtype, device=device).normal_()


def clamp_probs(probs: Tensor) -> Tensor:
    eps = rushlight.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def diagonal_of(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    rows, columns = rushlight.tril_indices(mat.shape[-2], mat.shape[-1], diag)
    return mat[..., rows, columns]


def triangle_side(count: int, diag: int) -> int:
    """The side of the matrix that has `count` elements on and below a diagonal, `diag` <= 0."""
    side = round(((8 * count + 1) ** 0.5 - 1) / 2)
    if side * (side + 1) != 2 * count:
        raise ValueError(f"{count} elements do not fill a triangle")
    return side - diag


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    side = triangle_side(vec.shape[-1], diag)
    matrix = vec.new_zeros((*vec.shape[:-1], side, side))
    rows, columns = rushlight.tril_indices(side, side, diag)
    matrix[..., rows, columns] = vec
    return matrix
