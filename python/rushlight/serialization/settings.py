"""Process-wide choices about saving and loading."""

from __future__ import annotations

import enum
import mmap
from collections.abc import Callable, Iterable
from typing import Any

# A class or function, alone or with the full name that files know it by.
SafeGlobal = Callable[..., Any] | tuple[Callable[..., Any], str]


class LoadEndianness(enum.Enum):
    """The byte order to assume for an archive that does not state its own."""

    NATIVE = 1
    LITTLE = 2
    BIG = 3


class _Current:
    safe_globals: list[SafeGlobal] = []
    crc32 = True
    endianness: LoadEndianness | None = None
    mmap_flags = mmap.MAP_PRIVATE


def add_safe_globals(safe_globals: Iterable[SafeGlobal]) -> None:
    """Lets files loaded with weights_only=True call these, and set the state of their instances."""
    _Current.safe_globals = list(dict.fromkeys([*_Current.safe_globals, *safe_globals]))


def get_safe_globals() -> list[SafeGlobal]:
    return list(_Current.safe_globals)


def clear_safe_globals() -> None:
    _Current.safe_globals = []


class safe_globals:
    """add_safe_globals for the length of a `with` block."""

    def __init__(self, safe_globals: Iterable[SafeGlobal]) -> None:
        self.safe_globals = list(safe_globals)

    def __enter__(self) -> None:
        self._added = [entry for entry in self.safe_globals if entry not in _Current.safe_globals]
        add_safe_globals(self._added)

    def __exit__(self, *error: object) -> None:
        _Current.safe_globals = [e for e in _Current.safe_globals if e not in self._added]


def get_crc32_options() -> bool:
    return _Current.crc32


def set_crc32_options(compute_crc32: bool) -> None:
    """Without checksums saving is faster, but damage goes unnoticed and unzip complains."""
    _Current.crc32 = bool(compute_crc32)


def get_default_load_endianness() -> LoadEndianness | None:
    return _Current.endianness


def set_default_load_endianness(endianness: LoadEndianness | None) -> None:
    if endianness is not None and not isinstance(endianness, LoadEndianness):
        raise TypeError(f"expected a LoadEndianness or None, but got {endianness!r}")
    _Current.endianness = endianness


def get_default_mmap_options() -> int:
    return _Current.mmap_flags


class set_default_mmap_options:
    """With mmap.MAP_SHARED, writes to mapped tensors reach the file. Also a context manager."""

    def __init__(self, flags: int) -> None:
        if flags not in (mmap.MAP_PRIVATE, mmap.MAP_SHARED):
            raise ValueError(f"expected mmap.MAP_PRIVATE or mmap.MAP_SHARED, but got {flags!r}")
        self._before, _Current.mmap_flags = _Current.mmap_flags, flags

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        _Current.mmap_flags = self._before
