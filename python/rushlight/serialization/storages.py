"""The storages that a checkpoint keeps outside its pickle, and where they are put on loading."""

from __future__ import annotations

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, NamedTuple

import rushlight
from rushlight._C import _io
from rushlight.storage import CLASS_OF, TypedStorage, UntypedStorage, _swap_bytes, untyped

_DTYPE_OF: dict[type, rushlight.dtype] = {kind: dtype for dtype, kind in CLASS_OF.items()}
_DTYPE_OF[UntypedStorage] = rushlight.uint8
_LONGEST_KEY = 255


def _check_key(key: str) -> None:
    if len(key) > _LONGEST_KEY:
        raise UnpicklingError(f"load: the key of a storage has at most {_LONGEST_KEY} characters")


def _is_window(rest: list[Any]) -> bool:
    match rest:
        case [] | [None]:
            return True
        case [(str(key), int(start), int(length))]:
            _check_key(key)
            return 0 <= start < 2**58 and 0 <= length < 2**58
    return False


class Reference(NamedTuple):
    """What a pickle's persistent id says about a storage."""

    kind: type
    key: str
    location: str
    length: int
    # In the oldest files: the key, start and length of the part that is meant.
    window: tuple[str, int, int] | None = None

    @classmethod
    def parse(cls, identity: Any) -> Reference:
        match identity:
            case ("storage", type() as kind, str(key), str(location), int(length), *window) if (
                kind in _DTYPE_OF and 0 <= length < 2**58 and _is_window(window)
            ):
                _check_key(key)
                return cls(kind, key, location, length, *window)
        raise UnpicklingError(
            "load: the file refers to a storage that is malformed or of a kind that Rushlight lacks"
        )

    @property
    def dtype(self) -> rushlight.dtype:
        return _DTYPE_OF[self.kind]

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


def location_tag(storage: TypedStorage | UntypedStorage) -> str:
    return str(storage.device)


def default_restore_location(storage: UntypedStorage, location: str) -> UntypedStorage:
    if location.partition(":")[0] == "cpu":
        return storage
    placed = UntypedStorage(storage.nbytes(), device=location)
    return placed if placed.device.type == "meta" else placed.copy_(storage)


class StorageLoader:
    """Turns persistent ids into storages, reading each one once."""

    def __init__(
        self, read: Callable[[Reference], UntypedStorage], map_location: Any, is_big_endian: bool
    ) -> None:
        self._read, self._map_location, self._is_big_endian = read, map_location, is_big_endian
        self._loaded: dict[str, UntypedStorage] = {}
        self.allowance = _io.Allowance()

    def __call__(self, identity: Any) -> Any:
        # Older files keep a module's class here, with its source text.
        if type(identity) is tuple and len(identity) == 4 and identity[0] == "module":
            return identity[1]
        reference = Reference.parse(identity)
        if reference.key not in self._loaded:
            self._loaded[reference.key] = self._load(reference)
        storage = self._loaded[reference.key]
        if reference.window:
            key, start, length = reference.window
            width = reference.dtype.itemsize
            storage = self._loaded.setdefault(
                key, storage[start * width : (start + length) * width]
            )
        if reference.kind is UntypedStorage:
            return storage
        return TypedStorage(wrap_storage=storage, dtype=reference.dtype)

    def _load(self, reference: Reference) -> UntypedStorage:
        target = self._map_location
        if isinstance(target, dict):
            target = target.get(reference.location)
        if str(target) == "meta":
            return UntypedStorage(reference.nbytes, device="meta")
        storage = self._read(reference)
        self.allowance.earn(reference.nbytes)
        if self._is_big_endian:
            storage = _swap_bytes(storage, reference.dtype)
        if callable(target):
            placed = target(storage, reference.location)
            return storage if placed is None else untyped(placed)
        # With no word on it, what was saved on an accelerator comes to the CPU.
        return storage if target is None else default_restore_location(storage, str(target))
