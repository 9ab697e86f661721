"""Storages that know their dtype, as checkpoints and older programs use them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any, ClassVar

import rushlight
from rushlight._C import Tensor, UntypedStorage, _io

__all__ = [
    "BFloat16Storage",
    "BoolStorage",
    "ByteStorage",
    "CharStorage",
    "ComplexDoubleStorage",
    "ComplexFloatStorage",
    "DoubleStorage",
    "FloatStorage",
    "HalfStorage",
    "IntStorage",
    "LongStorage",
    "ShortStorage",
    "Storage",
    "TypedStorage",
    "UntypedStorage",
    "is_storage",
]


class _ByDtype(type):
    """Makes every TypedStorage of float32 an instance of FloatStorage, and so on."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if "dtype" not in vars(cls):
            return type.__instancecheck__(cls, instance)
        return isinstance(instance, TypedStorage) and instance.dtype == vars(cls)["dtype"]


class TypedStorage(metaclass=_ByDtype):
    """An UntypedStorage read as elements of one dtype, made from a size or a sequence."""

    dtype: rushlight.dtype
    is_cuda: ClassVar[bool] = False
    is_sparse: ClassVar[bool] = False

    def __init__(
        self,
        contents: Any = 0,
        /,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: rushlight.dtype | None = None,
        device: Any = None,
    ) -> None:
        self.dtype = dtype or getattr(type(self), "dtype", None) or rushlight.get_default_dtype()
        if wrap_storage is None:
            make: Any = rushlight.empty if isinstance(contents, int) else rushlight.tensor
            wrap_storage = make(contents, dtype=self.dtype, device=device).untyped_storage()
        self._untyped_storage = wrap_storage

    def _elements(self) -> Tensor:
        return _io.tensor_on(self._untyped_storage, self.dtype, [len(self)], [1], 0)

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    @property
    def device(self) -> rushlight.device:
        return self._untyped_storage.device

    @property
    def _cdata(self) -> int:
        return self._untyped_storage._cdata

    def __len__(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    size = __len__

    def nbytes(self) -> int:
        return self._untyped_storage.nbytes()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return self._untyped_storage.data_ptr()

    def resizable(self) -> bool:
        return self._untyped_storage.resizable()

    def resize_(self, size: int) -> TypedStorage:
        self._untyped_storage.resize_(size * self.dtype.itemsize)
        return self

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise RuntimeError("only an UntypedStorage can be sliced")
        return self._elements()[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements()[index] = value

    def tolist(self) -> list[Any]:
        return self._elements().tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def fill_(self, value: Any) -> TypedStorage:
        self._elements().fill_(value)
        return self

    def copy_(self, source: Any, non_blocking: bool | None = None) -> TypedStorage:
        self._untyped_storage.copy_(untyped(source))
        return self

    def clone(self) -> TypedStorage:
        return TypedStorage(wrap_storage=self._untyped_storage.clone(), dtype=self.dtype)

    __copy__ = clone

    def cpu(self) -> TypedStorage:
        return typed_storage_of(self._elements().cpu())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (_io.storage_to_bytes(self._untyped_storage), self.dtype)

    def __repr__(self) -> str:
        values = ["...\n"] if self.device.type == "meta" else [f" {value}\n" for value in self]
        kind = f"torch.storage.TypedStorage(dtype={self.dtype}, device={self.device})"
        return f"{''.join(values)}[{kind} of size {len(self)}]"


# The class that stands for each dtype in a checkpoint.
CLASS_OF: dict[rushlight.dtype, type[TypedStorage]] = {}


def _class_for(name: str, dtype: rushlight.dtype) -> Any:
    members = {"dtype": dtype, "__module__": "rushlight"}
    return CLASS_OF.setdefault(dtype, _ByDtype(name, (TypedStorage,), members))


BoolStorage = _class_for("BoolStorage", rushlight._C.bool)
ByteStorage = _class_for("ByteStorage", rushlight._C.uint8)
CharStorage = _class_for("CharStorage", rushlight._C.int8)
ShortStorage = _class_for("ShortStorage", rushlight._C.int16)
IntStorage = _class_for("IntStorage", rushlight._C.int32)
LongStorage = _class_for("LongStorage", rushlight._C.int64)
HalfStorage = _class_for("HalfStorage", rushlight._C.float16)
BFloat16Storage = _class_for("BFloat16Storage", rushlight._C.bfloat16)
FloatStorage = _class_for("FloatStorage", rushlight._C.float32)
DoubleStorage = _class_for("DoubleStorage", rushlight._C.float64)
ComplexFloatStorage = _class_for("ComplexFloatStorage", rushlight._C.complex64)
ComplexDoubleStorage = _class_for("ComplexDoubleStorage", rushlight._C.complex128)
Storage = FloatStorage


def is_storage(obj: object, /) -> bool:
    return isinstance(obj, (TypedStorage, UntypedStorage))


def untyped(storage: TypedStorage | UntypedStorage) -> UntypedStorage:
    return storage if isinstance(storage, UntypedStorage) else storage.untyped()


def typed_storage_of(tensor: Tensor) -> TypedStorage:
    return TypedStorage(wrap_storage=tensor.untyped_storage(), dtype=tensor.dtype)


def _from_bytes(contents: bytes, dtype: rushlight.dtype | None = None) -> Any:
    storage = _io.storage_from_bytes(contents)
    return storage if dtype is None else TypedStorage(wrap_storage=storage, dtype=dtype)


def _load_from_bytes(checkpoint: bytes) -> Any:
    """How a storage comes back from a plain pickle that PyTorch wrote."""
    return rushlight.load(io.BytesIO(checkpoint))


def _reduce_untyped(self: UntypedStorage) -> tuple[Any, ...]:
    return _from_bytes, (_io.storage_to_bytes(self),)


UntypedStorage.__reduce__ = _reduce_untyped  # type: ignore[method-assign]
