"""The product behind a mixture of experts."""

from __future__ import annotations

from rushlight._C import Tensor, dtype
from rushlight._C import _VariableFunctions as ops

__all__ = ["grouped_mm"]


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtype | None = None,
) -> Tensor:
    """One product for each group: a matrix of a stack, or the slice of a matrix up to an offset."""
    return ops._grouped_mm(mat_a, mat_b, offs, bias, out_dtype)
