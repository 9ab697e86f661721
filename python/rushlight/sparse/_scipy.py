"""Exchange with scipy.sparse, which shares the values' memory wherever the formats agree."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops


def from_scipy(matrix: Any) -> Tensor:
    """A SciPy sparse array or matrix as a tensor: CSR, CSC and BSR as they are, others as COO."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy: expected a SciPy sparse array, got {type(matrix).__name__}")
    if matrix.format not in ("csr", "csc", "bsr") or matrix.ndim != 2:
        entries = matrix.tocoo()
        indices = ops.stack([rushlight.as_tensor(axis) for axis in entries.coords])
        return rushlight.sparse_coo_tensor(
            indices, entries.data, entries.shape, check_invariants=True
        )
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    count = int(matrix.indptr[-1])
    parts = matrix.indptr, matrix.indices[:count], matrix.data[:count]
    layout = getattr(rushlight, f"sparse_{matrix.format}")
    return rushlight.sparse_compressed_tensor(
        *parts, matrix.shape, layout=layout, check_invariants=True
    )


def to_scipy(tensor: Tensor) -> Any:
    """A sparse tensor as a SciPy sparse array of the same format. BSC becomes BSR."""
    import scipy.sparse  # type: ignore[import-untyped]

    if tensor.layout == rushlight.strided or tensor.dense_dim() > 0:
        raise ValueError(
            "to_scipy: expected a sparse tensor without dense dimensions, "
            f"got {tensor.layout} with {tensor.dense_dim()}"
        )
    # SciPy's kernels trust the indices.
    ops._check_sparse_invariants(tensor)
    tensor, shape = tensor.detach(), tuple(tensor.shape)
    if tensor.is_sparse or tensor.dim() > 2:
        entries = tensor.to_sparse()
        coordinates = tuple(entries._indices().numpy())
        return scipy.sparse.coo_array((entries._values().numpy(), coordinates), shape=shape)
    if tensor.layout == rushlight.sparse_csc:
        return to_scipy(tensor.t()).T
    if tensor.layout == rushlight.sparse_bsc:
        tensor = tensor.to_sparse(layout=rushlight.sparse_bsr)
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    is_csr = tensor.layout == rushlight.sparse_csr
    make = scipy.sparse.csr_array if is_csr else scipy.sparse.bsr_array
    return make(tuple(part.numpy() for part in parts), shape=shape)
