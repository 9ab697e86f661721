"""Softmax and its relatives, for which the dimension may still be left out."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

if TYPE_CHECKING:
    from rushlight._C import dtype as DType

__all__ = ["log_softmax", "softmax", "softmin"]


def _guess_dim(input: Tensor, stacklevel: int) -> int:
    """The channels: second in a batch, and first in a lone vector or image."""
    dim = 0 if input.dim() in (0, 1, 3) else 1
    message = f"Implicit dimension choice is deprecated: pass dim={dim} to keep this result"
    warnings.warn(message, stacklevel=stacklevel)
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """Exponentials, scaled so that they sum to 1 along `dim`."""
    return ops.softmax(input, _guess_dim(input, _stacklevel) if dim is None else dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    return ops.log_softmax(input, _guess_dim(input, _stacklevel) if dim is None else dim, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The `softmax` of the negated input."""
    return softmax(-input, dim, _stacklevel + 1, dtype)
