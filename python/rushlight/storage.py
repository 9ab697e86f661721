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

    def share_memory_(self) -> TypedStorage:
        self._untyped_storage.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self._untyped_storage.is_shared()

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

    def type(self) -> str:
        return f"torch.{CLASS_OF[self.dtype].__name__}"

    @classmethod
    def from_buffer(cls, buffer: Any, *args: Any, **keywords: Any) -> TypedStorage:
        dtype = keywords.pop("dtype", None) or cls.dtype
        return cls(wrap_storage=_from_buffer(buffer, *args, dtype=dtype, **keywords), dtype=dtype)

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        return cls(wrap_storage=_from_file(filename, shared, size * cls.dtype.itemsize))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (_io.storage_to_bytes(self._untyped_storage), self.dtype)

    def __repr__(self) -> str:
        return _describe(self)


# The class that stands for each dtype in a checkpoint.
CLASS_OF: dict[rushlight.dtype, type[TypedStorage]] = {}


def _class_for(name: str, dtype: rushlight.dtype) -> Any:
    members = {"dtype": dtype, "__module__": "rushlight"}
    kind: Any = _ByDtype(name, (TypedStorage,), members)
    CLASS_OF[dtype] = kind
    return kind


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
QInt8Storage = _class_for("QInt8Storage", rushlight._C.qint8)
QInt32Storage = _class_for("QInt32Storage", rushlight._C.qint32)
QUInt8Storage = _class_for("QUInt8Storage", rushlight._C.quint8)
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


def _reduce(storage: UntypedStorage) -> tuple[Any, ...]:
    return _from_bytes, (_io.storage_to_bytes(storage),)


def _describe(storage: TypedStorage | UntypedStorage) -> str:
    is_meta = storage.device.type == "meta"
    values = "...\n" if is_meta else "".join(f" {value}\n" for value in storage.tolist())
    kind = (
        f"TypedStorage(dtype={storage.dtype}, "
        if isinstance(storage, TypedStorage)
        else "UntypedStorage("
    )
    return f"{values}[torch.storage.{kind}device={storage.device}) of size {len(storage)}]"


def _swap_bytes(storage: UntypedStorage, dtype: rushlight.dtype) -> UntypedStorage:
    raw = TypedStorage(wrap_storage=storage, dtype=rushlight.uint8)._elements()
    return raw.view(-1, dtype.to_real().itemsize).flip(1).untyped_storage()


def _from_buffer(
    buffer: Any,
    byte_order: str = "native",
    count: int = -1,
    offset: int = 0,
    *,
    dtype: rushlight.dtype,
) -> UntypedStorage:
    """A copy of `count` elements, or of all, from `offset` bytes on."""
    if byte_order not in ("native", "little", "big"):
        raise ValueError(f"byte_order must be 'native', 'little' or 'big', but is {byte_order!r}")
    raw = memoryview(buffer).cast("B")
    end = len(raw) if count < 0 else offset + count * dtype.itemsize
    if not 0 <= offset <= end <= len(raw) or (end - offset) % dtype.itemsize:
        raise ValueError(f"bytes {offset} to {end} of {len(raw)} are not whole elements of {dtype}")
    storage = _from_bytes(bytes(raw[offset:end]))
    return _swap_bytes(storage, dtype) if byte_order == "big" else storage


def _from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
    """Maps the start of a file. If `shared`, writes reach it, and it is created or grown to fit."""
    with open(filename, "a+b" if shared else "rb") as file:
        if shared and file.tell() < nbytes:
            file.truncate(nbytes)
        if not nbytes:
            return UntypedStorage()
        if shared:
            return UntypedStorage._open_shared(file.fileno(), nbytes)  # type: ignore[attr-defined]
        return _io.Source.from_descriptor(file.fileno()).map(nbytes, False)
