"""Limits on the size of gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import rushlight
from rushlight import Tensor
from rushlight._deprecation import older_spelling as _older_spelling

Tensors: TypeAlias = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [gradient.detach() for x in _listed(parameters) if (gradient := x.grad) is not None]


def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements, as if they were one vector."""
    norm, order = rushlight.linalg.vector_norm, float(norm_type)
    parts = [norm(tensor.detach(), order) for tensor in _listed(tensors)]
    total = norm(rushlight.stack(parts), order) if parts else rushlight.tensor(0.0)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm of order {order} is non-finite: {total.item()}")
    return total


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    scale = (float(max_norm) / (total_norm.detach() + 1e-6)).clamp(max=1.0)
    if not scale.is_cpu or scale != 1:  # Most steps need no clipping, and so no pass over memory.
        for gradient in _gradients(parameters):
            gradient.mul_(scale)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients down to a total norm of `max_norm`, and returns the norm they had."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = _older_spelling(clip_grad_norm_)
