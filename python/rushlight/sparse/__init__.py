"""Operators that see only a sparse tensor's specified elements, and give it a sparse gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight._missing import missing_names as _missing_names
from rushlight.functional.sparse import check_sparse_tensor_invariants
from rushlight.sparse._legacy import *  # noqa: F403
from rushlight.sparse._scipy import from_scipy, to_scipy

if TYPE_CHECKING:
    from rushlight._C import dtype as DType

__all__ = [
    "addmm",
    "check_sparse_tensor_invariants",
    "from_scipy",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "spdiags",
    "sum",
    "to_scipy",
]

addmm = ops._sparse_addmm
log_softmax = ops._sparse_log_softmax
mm = ops._sparse_mm
sampled_addmm = ops.sparse_sampled_addmm
softmax = ops._sparse_softmax
spdiags = ops._spdiags


def sum(
    input: Tensor, dim: int | Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """The sum over `dim`. It is strided if no sparse dimension remains."""
    return ops._sparse_sum(input, dim, dtype=dtype)


__getattr__ = _missing_names(__name__)
