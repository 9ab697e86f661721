"""Factorisations that are a few calls of others: the old `lu`, and randomised low-rank ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight._C import Tensor, get_default_dtype, strided
from rushlight._C import _VariableFunctions as ops

__all__ = ["lu", "pca_lowrank", "svd_lowrank"]
METHODS = ["lu"]

Product = Callable[[Tensor], Tensor]


def lu(
    A: Tensor, pivot: bool = True, get_infos: bool = False, out: Sequence[Tensor] | None = None
) -> Sequence[Tensor]:
    """The packed LU factors and the pivots. With `get_infos`, LAPACK's status too."""
    results = tuple(ops.linalg_lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]
    if out is None:
        return results
    if len(out) != len(results):
        raise TypeError(f"lu: expected {len(results)} tensors in out=, but got {len(out)}")
    return tuple(
        to.resize_as_(result).copy_(result) for to, result in zip(out, results, strict=True)
    )


def _sketched_svd(
    A: Tensor, times: Product, adjoint_times: Product, rank: int, rounds: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The SVD of a map of A's shape, within the range that it gives to random vectors.

    This is the subspace iteration of Halko, Martinsson and Tropp (2011).
    """
    is_wide = A.shape[-2] < A.shape[-1]
    if is_wide:
        times, adjoint_times = adjoint_times, times
    dtype = A.dtype if A.is_floating_point() or A.is_complex() else get_default_dtype()
    basis = ops.linalg_qr(times(ops.randn(min(A.shape[-2:]), rank, dtype=dtype, device=A.device))).Q
    for _ in range(rounds):
        basis = ops.linalg_qr(times(ops.linalg_qr(adjoint_times(basis)).Q)).Q
    small_u, s, vh = ops.linalg_svd(adjoint_times(basis).mH, full_matrices=False)
    return (vh.mH, s, basis @ small_u) if is_wide else (basis @ small_u, s, vh.mH)


def _adjoint(A: Tensor) -> Tensor:
    return A.transpose(-2, -1).conj()


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of rank `q` with A - M close to U diag(S) V^H. A may be sparse."""
    rank, rounds = 6 if q is None else q, 2 if niter is None else niter
    adjoint = _adjoint(A)
    if M is None:
        return _sketched_svd(A, A.matmul, adjoint.matmul, rank, rounds)
    mean = M.expand(A.shape)
    return _sketched_svd(
        A, lambda x: A @ x - mean @ x, lambda y: adjoint @ y - mean.mH @ y, rank, rounds
    )


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """svd_lowrank of samples in rows, less their mean. V's columns are the principal directions."""
    rows, shorter = A.shape[-2], min(A.shape[-2:])
    rank = min(6, shorter) if q is None else q
    if not 0 <= rank <= shorter:
        raise ValueError(f"pca_lowrank: q must be from 0 to {shorter}, but is {q}")
    if niter < 0:
        raise ValueError(f"pca_lowrank: niter must not be negative, but is {niter}")
    if not center:
        return svd_lowrank(A, rank, niter)
    if A.layout == strided:
        return svd_lowrank(A - A.mean(-2, keepdim=True), rank, niter)
    # Subtracting the mean would make the matrix dense, so the products subtract it.
    adjoint = _adjoint(A)
    mean = (adjoint @ ops.full((rows, 1), 1 / rows, dtype=A.dtype)).mH
    return _sketched_svd(
        A,
        lambda x: A @ x - mean @ x,
        lambda y: adjoint @ y - mean.mH @ y.sum(-2, keepdim=True),
        rank,
        niter,
    )
