"""Reductions whose arguments or results take more forms than an operator's schema can state."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rushlight._C import dtype as DType

__all__ = ["hash_tensor", "histogramdd", "norm", "unique", "unique_consecutive"]
METHODS = ["hash_tensor", "norm", "unique", "unique_consecutive"]


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """The p-norm of the elements along `dim`, or with p="nuc" the nuclear norm of matrices."""
    if p is None or (p == "fro" and (dim is None or isinstance(dim, int) or len(dim) <= 2)):
        p = 2
    if not isinstance(p, str):
        return ops.linalg_vector_norm(input, p, dim, keepdim, dtype=dtype, out=out)
    dims = range(input.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    return ops.linalg_matrix_norm(input, p, list(dims), keepdim, dtype=dtype, out=out)


def _asked_for(results: Sequence[Tensor], with_inverse: bool, with_counts: bool) -> Any:
    values, inverse, counts = results
    extras = [inverse] * bool(with_inverse) + [counts] * bool(with_counts)
    return (values, *extras) if extras else values


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in ascending order."""
    flags = sorted, return_inverse, return_counts
    results = ops._unique2(input, *flags) if dim is None else ops.unique_dim(input, dim, *flags)
    return _asked_for(results, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """One element, or one slice along `dim`, from each run of equal ones."""
    results = ops.unique_consecutive(input, return_inverse, return_counts, dim)
    return _asked_for(results, return_inverse, return_counts)


Histogram = namedtuple("Histogram", "hist bin_edges")


def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Counts the points that lie along the last dimension, in a grid of bins."""
    edges: Any = [bins] * input.size(-1) if isinstance(bins, int) else bins
    if not all(isinstance(edge, Tensor) for edge in edges):
        edges = ops._histogramdd_bin_edges(input, edges, range=range)
    counts = ops._histogramdd_from_bin_tensors(input, edges, weight=weight, density=density)
    return Histogram(counts, tuple(edges))


def hash_tensor(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Not available: Rushlight has no dtype for its result."""
    raise NotImplementedError("hash_tensor: its result is torch.uint64, which Rushlight lacks")
