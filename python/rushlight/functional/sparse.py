"""Constructors of sparse tensors, from tensors, arrays or nested lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ContextDecorator

import rushlight
from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.overrides import overridable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rushlight._C import dtype as DType
    from rushlight._C import layout as Layout

__all__ = [
    "sparse_bsc_tensor",
    "sparse_bsr_tensor",
    "sparse_compressed_tensor",
    "sparse_coo_tensor",
    "sparse_csc_tensor",
    "sparse_csr_tensor",
]
METHODS: list[str] = []


class check_sparse_tensor_invariants(ContextDecorator):
    """Makes constructors check their indices at once: for a block, for a function, or for good.

    Otherwise bad indices raise in the first operator that reads through them.
    """

    _enabled = False

    def __init__(self, enable: bool = True) -> None:
        self._wanted = enable
        self._outer: list[bool] = []

    @classmethod
    def is_enabled(cls) -> bool:
        return cls._enabled

    @classmethod
    def enable(cls) -> None:
        cls._enabled = True

    @classmethod
    def disable(cls) -> None:
        cls._enabled = False

    def __enter__(self) -> None:
        self._outer.append(self.is_enabled())
        type(self)._enabled = self._wanted

    def __exit__(self, *exception: object) -> None:
        type(self)._enabled = self._outer.pop()


def _finished(tensor: Tensor, requires_grad: bool, check_invariants: bool | None) -> Tensor:
    if check_invariants is None:
        check_invariants = check_sparse_tensor_invariants.is_enabled()
    if check_invariants:
        ops._check_sparse_invariants(tensor)
    return tensor.requires_grad_() if requires_grad else tensor


@overridable
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A tensor with `values[k]` at the coordinates `indices[:, k]`, where duplicates add up.

    Given only a size, it has no entries. Without a size, it is as small as the indices allow.
    """
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError("sparse_coo_tensor: expected indices and values, or only a size")
        shape = indices if size is None else size
        empty = ops.empty(shape, dtype=dtype, layout=rushlight.sparse_coo, device=device)
        return _finished(empty, requires_grad, check_invariants)
    values = rushlight.as_tensor(values, dtype=dtype, device=device)
    indices = rushlight.as_tensor(indices, dtype=rushlight.int64, device=values.device)
    sized = () if size is None else (size,)
    tensor = ops.sparse_coo_tensor(indices, values, *sized, is_coalesced=is_coalesced)
    return _finished(tensor, requires_grad, check_invariants)


@overridable
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """A tensor in the CSR, CSC, BSR or BSC layout.

    Line `i` holds the entries from `compressed_indices[i]` up to `compressed_indices[i + 1]`, and
    `plain_indices` gives each one's place within its line.
    """
    values = rushlight.as_tensor(values, dtype=dtype, device=device)
    offsets = rushlight.as_tensor(compressed_indices, device=values.device)
    indices = rushlight.as_tensor(plain_indices, device=values.device)
    if indices.numel() == 0:
        # An empty list does not show its dtype.
        indices = indices.to(offsets.dtype)
    sized = () if size is None else (size,)
    tensor = ops.sparse_compressed_tensor(offsets, indices, values, *sized, layout=layout)
    return _finished(tensor, requires_grad, check_invariants)


def _in_layout(name: str, *parts: Any, layout: Layout | None = None, **options: Any) -> Tensor:
    wanted = getattr(rushlight, name)
    if layout not in (None, wanted):
        raise RuntimeError(f"{name}_tensor: expected the layout {wanted}, but got {layout}")
    return sparse_compressed_tensor(*parts, layout=wanted, **options)


def _published(constructor: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    constructor.__name__ = constructor.__qualname__ = f"{name}_tensor"
    constructor.__doc__ = f"sparse_compressed_tensor with the layout torch.{name}."
    return overridable(constructor)


def _by_rows(name: str) -> Callable[..., Tensor]:
    def constructor(
        crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any
    ) -> Tensor:
        return _in_layout(name, crow_indices, col_indices, values, size, **options)

    return _published(constructor, name)


def _by_columns(name: str) -> Callable[..., Tensor]:
    def constructor(
        ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any
    ) -> Tensor:
        return _in_layout(name, ccol_indices, row_indices, values, size, **options)

    return _published(constructor, name)


sparse_csr_tensor = _by_rows("sparse_csr")
sparse_bsr_tensor = _by_rows("sparse_bsr")
sparse_csc_tensor = _by_columns("sparse_csc")
sparse_bsc_tensor = _by_columns("sparse_bsc")
