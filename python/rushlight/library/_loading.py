"""Loads a shared library for torch.ops.load_library."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

# As the names of the libraries that it needs appear in a shared library's table of strings.
_LIBTORCH = re.compile(rb"\0lib(torch(_\w+)?|c10)\.so[.\d]*\0")
_refused: list[Path] = []


def refused_extension_of(namespace: str) -> Path | None:
    """The library that would have defined a namespace, which by custom has its package's name."""
    return next((path for path in _refused if path.parent.name == namespace), None)


def load(path: str) -> None:
    # Checked first, because loading would run its initialisers against any libtorch on the system.
    if _LIBTORCH.search(Path(path).read_bytes()):
        _refused.append(Path(path))
        raise OSError(
            f"Could not load this library: {path} is linked against libtorch, which Rushlight "
            "does not have: define its operators with torch.library instead"
        )
    try:
        ctypes.CDLL(path)
    except OSError as error:
        raise OSError(f"Could not load this library: {error}") from error
