"""Carries a worker's reply: a pickle through the pipe, and large buffers through shared memory.

All the buffers of a reply lie in one file without a name. The receiver maps it and closes it, so
batches that are kept cost no descriptors, and the kernel frees whatever a dead process held.
"""

from __future__ import annotations

import io
import os
import pickle
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import UntypedStorage, _io
from rushlight.storage import TypedStorage

# Below this, the pipe is quicker than a mapping.
_LEAST_SHARED_BYTES = 128 << 10
_ALIGNMENT = 64


def _buffer_of(storage: UntypedStorage) -> memoryview:
    raw = _io.tensor_on(storage, rushlight.uint8, [storage.nbytes()], [1], 0)
    return memoryview(raw)


def _storage_on(buffer: Any, dtype: rushlight.dtype) -> TypedStorage:
    raw = rushlight.frombuffer(buffer, dtype=rushlight.uint8)
    return TypedStorage(wrap_storage=raw.untyped_storage(), dtype=dtype)


class _BatchPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TypedStorage) and value.nbytes() >= _LEAST_SHARED_BYTES:
            return _storage_on, (pickle.PickleBuffer(_buffer_of(value.untyped())), value.dtype)
        # A view would otherwise carry all of its base, which may be the whole dataset.
        is_dense = type(value) is Tensor and value.layout == rushlight.strided
        if is_dense and value.untyped_storage().nbytes() > value.numel() * value.element_size():
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


class Parcel:
    """A value as it is now, ready to be sent once."""

    def __init__(self, value: Any) -> None:
        self._spans: list[tuple[int, int]] = []
        self._file: Any = None
        self._pickled = io.BytesIO()
        _BatchPickler(self._pickled, 5, buffer_callback=self._place).dump(value)

    def _place(self, buffer: pickle.PickleBuffer) -> bool:
        """Takes the buffers of tensors and NumPy arrays. True leaves one in the pickle."""
        raw = buffer.raw()
        if raw.nbytes < _LEAST_SHARED_BYTES:
            return True
        if self._file is None:
            self._file = os.fdopen(os.memfd_create("rushlight"), "wb")
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        self._spans.append((self._file.tell(), self._file.tell() + raw.nbytes))
        self._file.write(raw)
        self._file.flush()
        return False

    def send(self, pipe: Any) -> None:
        pipe.send(self._spans)
        if self._file is not None:
            with self._file:
                send_handle(pipe, self._file.fileno(), os.getppid())
        pipe.send_bytes(self._pickled.getbuffer())


def receive(pipe: Any) -> tuple[bytes, list[memoryview]]:
    """The pickle of a parcel, and the buffers to load it with."""
    buffers = []
    if spans := pipe.recv():
        with os.fdopen(recv_handle(pipe), "r+b") as file:
            mapped = _buffer_of(_io.Source.from_descriptor(file.fileno()).map(spans[-1][1], True))
        buffers = [mapped[start:end] for start, end in spans]
    return pipe.recv_bytes(), buffers
