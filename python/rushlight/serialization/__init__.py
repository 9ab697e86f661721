"""Checkpoints in PyTorch's formats, in both directions."""

import os
from collections.abc import Callable
from typing import IO, Any

from rushlight import device
from rushlight._missing import missing_names as _missing_names
from rushlight.serialization.names import _get_layout as _get_layout
from rushlight.serialization.reading import get_unsafe_globals_in_checkpoint, load
from rushlight.serialization.settings import (
    LoadEndianness,
    add_safe_globals,
    clear_safe_globals,
    get_crc32_options,
    get_default_load_endianness,
    get_default_mmap_options,
    get_safe_globals,
    safe_globals,
    set_crc32_options,
    set_default_load_endianness,
    set_default_mmap_options,
)
from rushlight.serialization.storages import default_restore_location, location_tag
from rushlight.serialization.writing import DEFAULT_PROTOCOL, save

FileLike = str | os.PathLike[str] | IO[bytes]
MAP_LOCATION = Callable[[Any, str], Any] | device | str | dict[str, str] | None

__all__ = [
    "DEFAULT_PROTOCOL",
    "LoadEndianness",
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_crc32_options",
    "get_default_load_endianness",
    "get_default_mmap_options",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "location_tag",
    "safe_globals",
    "save",
    "set_crc32_options",
    "set_default_load_endianness",
    "set_default_mmap_options",
]

__getattr__ = _missing_names(__name__)
