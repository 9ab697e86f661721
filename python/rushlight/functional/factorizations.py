"""Factorisations that are built from others: the old `lu`, and partial ones of large matrices."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence

import rushlight
from rushlight._C import Tensor, get_default_dtype, strided
from rushlight._C import _VariableFunctions as ops

__all__ = ["lobpcg", "lu", "pca_lowrank", "svd_lowrank"]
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


def _ritz_pairs(
    A: Tensor, B: Tensor | None, basis: Tensor, count: int, largest: bool
) -> tuple[Tensor, Tensor]:
    """The best approximations to the extreme eigenpairs within an orthonormal basis."""
    if B is not None:
        factor = ops.linalg_cholesky(basis.mH @ (B @ basis))
        basis = ops.linalg_solve_triangular(factor.mH, basis, upper=True, left=False)
    values, vectors = ops.linalg_eigh(basis.mH @ (A @ basis))
    if largest:
        values, vectors = values.flip(-1), vectors.flip(-1)
    return values[..., :count], basis @ vectors[..., :count]


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest eigenpairs of A x = l B x, by Knyazev's method (2001).

    A is symmetric, B is positive definite, and either may be sparse. X holds n first guesses, and
    iK is a preconditioner. Both values of `method` keep the basis orthogonal. Where a gradient is
    wanted, the whole spectrum is computed instead, since the derivative needs it.
    """
    if method not in (None, "ortho", "basic"):
        raise ValueError(f"lobpcg: method must be 'ortho' or 'basic', but is {method!r}")
    size, largest = A.shape[-1], largest is not False
    k = k or (1 if X is None else X.shape[-1])
    n = (n or k) if X is None else X.shape[-1]
    if not k <= n <= size / 3:
        raise ValueError(
            f"lobpcg: expected k <= n <= rows / 3, but got k={k}, n={n} and {size} rows"
        )
    if A.requires_grad or (B is not None and B.requires_grad):
        return _ritz_pairs(A, B, ops.eye(size, dtype=A.dtype), k, largest)

    tol = tol or rushlight.finfo(A.dtype).eps ** 0.5
    X = ops.randn(*A.shape[:-1], n, dtype=A.dtype) if X is None else X
    scale = (A @ X).norm() / X.norm()
    searched, steps = [X], 1000 if niter is None else niter
    for _ in range(sys.maxsize if steps < 0 else steps + 1):
        previous = X
        values, X = _ritz_pairs(A, B, ops.linalg_qr(ops.cat(searched, -1)).Q, n, largest)
        stretched = (X if B is None else B @ X) * values.unsqueeze(-2)
        residuals = A @ X - stretched
        bounds = tol * (scale * X.norm(dim=-2) + stretched.norm(dim=-2))
        if (residuals.norm(dim=-2) <= bounds)[..., :k].all():
            break
        searched = [X, residuals if iK is None else iK @ residuals, previous]
    else:
        warnings.warn(f"lobpcg: not converged to tol={tol:.3g} after {steps} steps", stacklevel=2)
    return values[..., :k], X[..., :k]
