"""Tensors from Python's and other libraries' data, and the simplest questions about them."""

from __future__ import annotations

from rushlight import _C
from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.overrides import overridable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

__all__ = [
    "as_tensor",
    "asarray",
    "detach_",
    "from_file",
    "from_numpy",
    "frombuffer",
    "get_device",
    "is_complex",
    "is_conj",
    "is_floating_point",
    "is_inference",
    "is_neg",
    "is_same_size",
    "is_signed",
    "is_tensor",
    "nonzero",
    "numel",
    "tensor",
]
METHODS = ["nonzero"]


def _warn_if_tracing(name: str, data: object) -> None:
    if _C._graph.is_tracing():
        from rushlight.jit._numbers import warn_of_constructor

        warn_of_constructor(name, data)


@overridable
def tensor(
    data: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    names: Sequence[str | None] | None = None,
) -> Tensor:
    """A copy of `data`, with no history. Without an accelerator, pinning means nothing."""
    _warn_if_tracing("tensor", data)
    result = _C._tensor_from(data, dtype, device, True)
    if names is not None:
        result.names = names
    return result.requires_grad_() if requires_grad else result


@overridable
def as_tensor(data: Any, dtype: _C.dtype | None = None, device: Any = None) -> Tensor:
    """Shares a tensor's or an array's memory where it can, and keeps a tensor's history."""
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    _warn_if_tracing("as_tensor", data)
    return _C._tensor_from(data, dtype, device, False)


@overridable
def from_numpy(ndarray: Any) -> Tensor:
    _warn_if_tracing("from_numpy", ndarray)
    return _C._from_numpy(ndarray)


@overridable
def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    _warn_if_tracing("frombuffer", buffer)
    return _C._from_buffer(buffer, dtype, count, offset).requires_grad_(requires_grad)


def from_file(
    filename: str,
    shared: bool | None = None,
    size: int = 0,
    *,
    dtype: _C.dtype | None = None,
    layout: _C.layout | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The first `size` elements of a file, mapped. If `shared`, writes reach the file."""
    from rushlight.storage import _from_file

    result = ops.empty(0, dtype=dtype, layout=layout, device=device or "cpu")
    if size < 0:
        raise RuntimeError(f"from_file: the size cannot be negative, but it is {size}")
    try:
        storage = _from_file(filename, bool(shared), size * result.element_size())
    except OSError as error:
        raise RuntimeError(f"from_file: {error}") from error
    return result.set_(storage).requires_grad_(requires_grad)


def _sharing(obj: Any, dtype: _C.dtype | None) -> Tensor | None:
    """A tensor on the object's own memory, if it has any."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, _C.UntypedStorage):
        return ops.empty(0, dtype=dtype or _C.uint8, device=obj.device).set_(obj)
    if _C._is_numpy_array(obj):
        return _C._from_numpy(obj)
    if _C._is_numpy_scalar(obj):
        return None
    if type(obj).__name__ == "PyCapsule" or hasattr(obj, "__dlpack__"):
        from rushlight.utils.dlpack import from_dlpack

        return from_dlpack(obj)
    try:
        view = memoryview(obj)
    except TypeError:
        return None
    return _C._from_buffer(view, dtype or _C.get_default_dtype(), -1, 0)


@overridable
def asarray(
    obj: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`copy` may demand a copy, or forbid one; by default memory is shared where it can be."""
    _warn_if_tracing("asarray", obj)
    shared = _sharing(obj, dtype)
    if shared is None:
        result = _C._tensor_from(obj, dtype, device, True)
    else:
        result = shared.to(device, dtype, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(
            f"asarray: copy=False, but a tensor of {result.dtype} on {result.device} cannot share "
            f"the memory of this {type(obj).__name__}"
        )
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


@overridable
def nonzero(input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None) -> Any:
    if not as_tuple:
        return ops.nonzero(input, out=out)
    if out is not None:
        raise RuntimeError("nonzero: as_tuple=True cannot be combined with out=")
    return ops.nonzero(input if input.dim() else input[None]).unbind(1)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def _as_function(name: str) -> Any:
    method = getattr(Tensor, name)

    def function(input: Tensor, *args: Any) -> Any:
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}() argument 'input' must be Tensor, not {type(input).__name__}")
        return method(input, *args)

    function.__name__ = function.__qualname__ = name
    return overridable(function)


numel = _as_function("numel")
detach_ = _as_function("detach_")
get_device = _as_function("get_device")
is_complex = _as_function("is_complex")
is_conj = _as_function("is_conj")
is_floating_point = _as_function("is_floating_point")
is_inference = _as_function("is_inference")
is_neg = _as_function("is_neg")
is_same_size = _as_function("is_same_size")
is_signed = _as_function("is_signed")
