"""Reductions and normalisations that ignore the elements at which a mask is false.

A mask broadcasts to its input. Where it leaves nothing to reduce, the result has no meaning.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import rushlight
from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight._missing import missing_names as _missing_names

if TYPE_CHECKING:
    from rushlight._C import dtype as DType

Dims = int | Sequence[int] | None

# fmt: off
__all__ = [
    "amax", "amin", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "logaddexp",
    "logsumexp", "mean", "median", "norm", "normalize", "prod", "softmax", "softmin", "std", "sum",
    "var",
]
# fmt: on


def _dims(input: Tensor, dim: Dims) -> list[int]:
    listed = [dim] if isinstance(dim, int) else list(dim or ())
    return listed or list(range(input.dim()))


def _is_inexact(dtype: DType) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _inexact(input: Tensor, dtype: DType | None) -> DType:
    dtype = dtype or input.dtype
    return dtype if _is_inexact(dtype) else rushlight.float32


def _bound(input: Tensor, sign: int) -> float:
    """The highest value of the dtype, or for a negative sign the lowest."""
    if _is_inexact(input.dtype):
        return sign * math.inf
    if input.dtype == rushlight.bool:
        return sign > 0
    limits = rushlight.iinfo(input.dtype)
    return limits.max if sign > 0 else limits.min


def _filled(input: Tensor, mask: Tensor | None, identity: Any) -> Tensor:
    """The input, with a value that the operation ignores wherever the mask is false."""
    if mask is None:
        return input
    if input.layout == rushlight.strided:
        kept = mask.to_dense().to(rushlight.bool).expand(input.shape)
        return ops.where(kept, input, input.new_full((), identity))
    if identity != 0:
        raise NotImplementedError(f"only masked sums are implemented for {input.layout}")
    return input * mask.to(rushlight.bool)


def _count(input: Tensor, dim: Dims, keepdim: bool | None, mask: Tensor | None) -> Tensor:
    if input.layout != rushlight.strided:
        raise NotImplementedError(f"only masked sums are implemented for {input.layout}")
    kept = input.new_ones((), dtype=rushlight.bool) if mask is None else mask.to_dense() != 0
    return kept.expand(input.shape).sum(_dims(input, dim), bool(keepdim))


def sum(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    return _filled(input, mask, 0).sum(_dims(input, dim), bool(keepdim), dtype=dtype)


def prod(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    result = _filled(input, mask, 1)
    dims = _dims(input, dim) or [0]
    for each in dims:
        result = result.prod(each, keepdim=True, dtype=dtype)
    return result if keepdim else result.squeeze(dims)


def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return _filled(input, mask, 0).cumsum(dim, dtype=dtype or input.dtype)


def cumprod(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return _filled(input, mask, 1).cumprod(dim, dtype=dtype or input.dtype)


def _extreme(name: str, sign: int) -> Any:
    def reduce(
        input: Tensor,
        dim: Dims = None,
        *,
        keepdim: bool | None = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        filled = _filled(input, mask, _bound(input, -sign))
        along = dim if name.startswith("arg") else _dims(input, dim)
        return getattr(ops, name)(filled, along, bool(keepdim)).to(dtype or input.dtype)

    reduce.__name__ = reduce.__qualname__ = name
    return reduce


amax = _extreme("amax", 1)
amin = _extreme("amin", -1)
argmax = _extreme("argmax", 1)
argmin = _extreme("argmin", -1)


def mean(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    if not _is_inexact(dtype or input.dtype):
        raise ValueError(f"mean: expected a floating or complex dtype, got {dtype or input.dtype}")
    count = _count(input, dim, keepdim, mask)
    return sum(input, dim, keepdim=keepdim, dtype=dtype, mask=mask) / count


def median(
    input: Tensor,
    dim: int = -1,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The lower median of the elements that are not NaN."""
    exact = not input.dtype.is_floating_point
    values = input.to(rushlight.float64) if exact else input
    result = _filled(values, mask, math.nan).nanmedian(dim, keepdim).values
    if exact and result.isnan().any():
        raise ValueError(f"median: the mask leaves a line empty, and {input.dtype} has no NaN")
    return result.to(dtype or input.dtype)


def logsumexp(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    filled = _filled(input, mask, _bound(input, -1))
    return filled.logsumexp(_dims(input, dim) or [0], keepdim).to(dtype or input.dtype)


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType | None = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Tensor:
    terms = _filled(input, input_mask, -math.inf), _filled(other, other_mask, -math.inf)
    return ops.logaddexp(*terms).to(dtype or input.dtype)


def norm(
    input: Tensor,
    ord: float | None = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    order = 2.0 if ord is None else ord
    filled = _filled(input, mask, math.inf if order < 0 else 0)
    return ops.linalg_vector_norm(filled, order, _dims(input, dim), bool(keepdim), dtype=dtype)


def _spread(name: str) -> Any:
    def reduce(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        *,
        correction: float | None = None,
        keepdim: bool | None = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        if unbiased is not None and correction is not None:
            raise ValueError(f"{name}: give either unbiased or correction, not both")
        if correction is None:
            correction = 1 if unbiased is None else int(unbiased)
        dtype = _inexact(input, dtype)
        values = input.to(dtype)
        deviations = _filled(values - mean(values, dim, keepdim=True, mask=mask), mask, 0)
        squares = sum(deviations.abs().square(), dim, keepdim=keepdim)
        variance = squares / (_count(input, dim, keepdim, mask) - correction).clamp(min=0)
        return (variance.sqrt() if name == "std" else variance).to(dtype)

    reduce.__name__ = reduce.__qualname__ = name
    return reduce


var = _spread("var")
std = _spread("std")


def softmax(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return _filled(input, mask, _bound(input, -1)).softmax(dim, dtype=dtype)


def log_softmax(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return _filled(input, mask, _bound(input, -1)).log_softmax(dim, dtype=dtype)


def softmin(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return softmax(-input, dim, dtype=dtype, mask=mask)


def normalize(
    input: Tensor,
    ord: float,
    dim: int,
    *,
    eps: float = 1e-12,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Divides by the norm along `dim`, or by `eps` if that is larger. Masked elements become 0."""
    lengths = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled(input, mask, 0) / lengths.clamp(min=eps)


__getattr__ = _missing_names(__name__)
