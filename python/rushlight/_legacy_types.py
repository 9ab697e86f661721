"""FloatTensor and its kin, and the constructor that they share with Tensor."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import _C
from rushlight._C import Tensor

_KINDS = {
    _C.bool: "Bool",
    _C.uint8: "Byte",
    _C.int8: "Char",
    _C.int16: "Short",
    _C.int32: "Int",
    _C.int64: "Long",
    _C.float16: "Half",
    _C.bfloat16: "BFloat16",
    _C.float32: "Float",
    _C.float64: "Double",
    _C.complex64: "ComplexFloat",
    _C.complex128: "ComplexDouble",
}


def new_tensor_of(dtype: _C.dtype, *args: Any, device: Any = None, size: Any = None) -> Tensor:
    """From sizes, a sequence, a storage or another tensor."""
    device = device or "cpu"
    if size is not None or not args:
        return rushlight.empty(0 if size is None else size, dtype=dtype, device=device)
    first = args[0]
    if len(args) > 1 or isinstance(first, int | _C.Size) or _C._is_numpy_scalar(first):
        return rushlight.empty(*args, dtype=dtype, device=device)
    if isinstance(first, Tensor):
        if first.dtype != dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got one of {first.dtype}")
        return _C._VariableFunctions.alias(first)
    if hasattr(first, "data_ptr"):
        return rushlight.empty(0, dtype=dtype, device=device).set_(first)
    if not hasattr(first, "__len__"):
        raise TypeError(f"the data must be a sequence, not {type(first).__name__}: use tensor()")
    return _C._tensor_from(first, dtype, device, False)


def construct(cls: type[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    """What calling Tensor, or a subclass with no __new__ of its own, does."""
    with _C.DisableTorchFunctionSubclass():
        given = args[0] if args and isinstance(args[0], Tensor) else None
        dtype = _C.get_default_dtype() if given is None else given.dtype
        return new_tensor_of(dtype, *args, **kwargs).as_subclass(cls)


class TensorType(type):
    """A class whose instances are the strided CPU tensors of one dtype."""

    dtype: _C.dtype
    layout = _C.strided
    is_cuda = is_sparse = False

    def __call__(cls, *args: Any, **kwargs: Any) -> Tensor:
        return new_tensor_of(cls.dtype, *args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and type_name(instance) == typename(cls)


for _dtype, _kind in _KINDS.items():
    globals()[f"{_kind}Tensor"] = TensorType(
        f"{_kind}Tensor", (), {"dtype": _dtype, "__module__": "torch"}
    )


def type_name(tensor: Tensor) -> str:
    if tensor.is_quantized:
        return f"torch.quantized.{tensor.storage_type().__name__.replace('Storage', 'Tensor')}"
    place = "meta." if tensor.is_meta else "" if tensor.layout == _C.strided else "sparse."
    return f"torch.{place}{_KINDS[tensor.dtype]}Tensor"


def dtype_named(kind: _C.dtype | TensorType | type[Tensor] | str) -> _C.dtype:
    if isinstance(kind, _C.dtype):
        return kind
    if kind is Tensor or kind == "torch.Tensor":
        return _C.get_default_dtype()
    found = globals().get(kind.removeprefix("torch.")) if isinstance(kind, str) else kind
    if not isinstance(found, TensorType):
        raise ValueError(f"invalid type: {kind!r}")
    return found.dtype


def set_default_tensor_type(t: TensorType | str) -> None:
    _C.set_default_dtype(dtype_named(t))


def typename(obj: Any) -> str:
    if isinstance(obj, Tensor):
        return type_name(obj)
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
