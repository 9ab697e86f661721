"""The functions that pickles call to make tensors. The file format fixes their names and arguments.

Any file may pass them anything, so each leaves the checking of sizes and indices switched on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight._C import Tensor, _io
from rushlight._quantized_tensors import INTEGERS_OF, with_parameters
from rushlight.storage import TypedStorage, untyped


def _rebuild_tensor(
    storage: TypedStorage, storage_offset: int, size: Sequence[int], stride: Sequence[int]
) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: object,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    view = storage_offset, size, stride
    return _rebuild_tensor_v3(
        storage, *view, requires_grad, backward_hooks, storage.dtype, metadata
    )


def _rebuild_tensor_v3(
    storage: TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: object,
    dtype: rushlight.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    tensor = _io.tensor_on(untyped(storage), dtype, size, stride, storage_offset)
    # PyTorch conjugates and negates lazily, and saves a flag with the untouched elements.
    if metadata and metadata.get("conj"):
        tensor = tensor.conj()
    if metadata and metadata.get("neg"):
        tensor = tensor.neg()
    return tensor.requires_grad_() if requires_grad else tensor


def _rebuild_qtensor(
    storage: TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    quantizer_params: tuple[Any, ...],
    requires_grad: bool,
    backward_hooks: object,
) -> Tensor:
    dtype = INTEGERS_OF.get(storage.dtype, storage.dtype)
    integers = _io.tensor_on(untyped(storage), dtype, size, stride, storage_offset)
    return with_parameters(integers, quantizer_params)


def _rebuild_meta_tensor_no_storage(
    dtype: rushlight.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool
) -> Tensor:
    tensor = rushlight.empty_strided(size, stride, dtype=dtype, device="meta")
    return tensor.requires_grad_(requires_grad)


def _rebuild_wrapper_subclass(
    cls: type[Tensor],
    dtype: rushlight.dtype,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int,
    layout: rushlight.layout,
    device: object,
    requires_grad: bool,
) -> Tensor:
    return Tensor._make_wrapper_subclass(
        cls, size, stride, storage_offset, None, dtype, layout, device, requires_grad=requires_grad
    )


def _rebuild_device_tensor_from_cpu_tensor(
    data: Tensor, dtype: rushlight.dtype, device: object, requires_grad: bool
) -> Tensor:
    """For devices whose memory PyTorch cannot save, such as XLA's. The tensor stays on the CPU."""
    return data.to(dtype=dtype).requires_grad_(requires_grad)


def _rebuild_device_tensor_from_numpy(
    data: Any, dtype: rushlight.dtype, device: object, requires_grad: bool
) -> Tensor:
    tensor = rushlight.from_numpy(data)
    return _rebuild_device_tensor_from_cpu_tensor(tensor, dtype, device, requires_grad)


_rebuild_xla_tensor = _rebuild_device_tensor_from_numpy


def _rebuild_sparse_tensor(layout: rushlight.layout, data: tuple[Any, ...]) -> Tensor:
    if layout == rushlight.sparse_coo:
        indices, values, size, *coalesced = data
        is_coalesced = coalesced[0] if coalesced else None
        tensor = rushlight.sparse_coo_tensor(
            indices, values.detach(), size, check_invariants=True, is_coalesced=is_coalesced
        )
    else:
        compressed, plain, values, size = data
        tensor = rushlight.sparse_compressed_tensor(
            compressed, plain, values.detach(), size, layout=layout, check_invariants=True
        )
    return tensor.requires_grad_(values.requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: object) -> Tensor:
    return rushlight.nn.Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: object, state: Any
) -> Tensor:
    parameter = _rebuild_parameter(data, requires_grad, backward_hooks)
    _set_attributes(parameter, state)
    return parameter


def _rebuild_from_type_v2(
    rebuild: Callable[..., Tensor], kind: type[Tensor], arguments: tuple[Any, ...], state: Any
) -> Tensor:
    """For a subclass, or a tensor with attributes of its own."""
    tensor = rebuild(*arguments)
    if type(tensor) is not kind:
        tensor = Tensor._make_subclass(kind, tensor, tensor.requires_grad)
    restore = getattr(kind, "__setstate__", None)
    if restore is None or restore is getattr(Tensor, "__setstate__", None):
        restore = _set_attributes
    restore(tensor, state)
    return tensor


def _set_attributes(target: object, state: Any) -> None:
    """`state` is what object.__getstate__ gives: None, a dict, or one with another for slots."""
    for attributes in state if isinstance(state, tuple) else (state,):
        for name, value in (attributes or {}).items():
            setattr(target, name, value)
