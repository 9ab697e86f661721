"""Describes a tensor to pickle, as calls of the functions in rushlight._utils."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import rushlight
from rushlight import _utils
from rushlight._C import Tensor
from rushlight._quantized_tensors import pickled_arguments
from rushlight.storage import typed_storage_of


def reduce_tensor(tensor: Tensor, protocol: object) -> tuple[Any, ...]:
    state = tensor.__getstate__() if type(tensor) is not Tensor else vars(tensor)
    if rushlight._C._is_wrapper_subclass(tensor):
        rebuild, arguments = _reduce_wrapper(tensor)
    else:
        plain = Tensor._make_subclass(Tensor, tensor) if type(tensor) is not Tensor else tensor
        rebuild, arguments = _reduce_elements(plain, tensor.requires_grad)
    if type(tensor) is Tensor and not state:
        return rebuild, arguments
    return _utils._rebuild_from_type_v2, (rebuild, type(tensor), arguments, state or {})


def _reduce_wrapper(tensor: Tensor) -> tuple[Any, tuple[Any, ...]]:
    geometry = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    options = tensor.layout, tensor.device, tensor.requires_grad
    return _utils._rebuild_wrapper_subclass, (type(tensor), tensor.dtype, *geometry, *options)


def _reduce_elements(tensor: Tensor, requires_grad: bool) -> tuple[Any, tuple[Any, ...]]:
    if tensor.layout != rushlight.strided:
        parts = _sparse_parts(tensor.detach(), requires_grad)
        return _utils._rebuild_sparse_tensor, (tensor.layout, parts)
    if tensor.is_quantized:
        return _utils._rebuild_qtensor, pickled_arguments(tensor)
    view = tuple(tensor.shape), tensor.stride(), requires_grad
    if tensor.is_meta:
        return _utils._rebuild_meta_tensor_no_storage, (tensor.dtype, *view)
    hooks: OrderedDict[int, Any] = OrderedDict()
    return _utils._rebuild_tensor_v2, (
        typed_storage_of(tensor),
        tensor.storage_offset(),
        *view,
        hooks,
    )


def _sparse_parts(tensor: Tensor, requires_grad: bool) -> tuple[Any, ...]:
    is_coo = tensor.layout == rushlight.sparse_coo
    values = (
        (tensor._values() if is_coo else tensor.values()).detach().requires_grad_(requires_grad)
    )
    if is_coo:
        return tensor._indices(), values, tensor.shape, tensor.is_coalesced()
    if tensor.layout in (rushlight.sparse_csr, rushlight.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), values, tensor.shape
    return tensor.ccol_indices(), tensor.row_indices(), values, tensor.shape
