"""Files by path, or by URL through fsspec."""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
import tempfile
from typing import Any

from rushlight._C import _io

Location = str | os.PathLike[str]


def is_url(location: Location) -> bool:
    return re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", os.fspath(location)) is not None


def _file_system(url: Location) -> tuple[Any, str]:
    try:
        import fsspec  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError(
            f"{url} is a URL, which needs: pip install 'rushlight[remote]'"
        ) from error
    return fsspec.url_to_fs(os.fspath(url))


def open_source(location: Location) -> Any:
    if not is_url(location):
        if not stat.S_ISREG(os.stat(location).st_mode):
            raise OSError(f"{location} is not a regular file")
        with open(location, "rb") as file:
            return _io.Source.from_descriptor(file.fileno())
    system, path = _file_system(location)
    return _io.Source.from_object(system.open(path, "rb"), 0, system.size(path))


class Upload:
    """Gathers bytes in a temporary file. Each flush stores all of them, as object stores need."""

    def __init__(self, url: Location) -> None:
        self._system, self._path = _file_system(url)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, data: bytes) -> int:
        return self._spool.write(data)

    def flush(self) -> None:
        self._spool.seek(0)
        try:
            with self._system.open(self._path, "wb") as file:
                shutil.copyfileobj(self._spool, file)
        finally:
            self._spool.seek(0, os.SEEK_END)

    def close(self) -> None:
        if spool := getattr(self, "_spool", None):
            spool.close()

    __del__ = close


def describe(location: Location) -> dict[str, int | bool]:
    if not is_url(location):
        status = os.stat(location)
        size, is_directory = status.st_size, stat.S_ISDIR(status.st_mode)
        modified = status.st_mtime_ns
    else:
        system, path = _file_system(location)
        entry = system.info(path)
        size, is_directory = entry["size"], entry["type"] == "directory"
        try:
            modified = 0 if is_directory else int(system.modified(path).timestamp() * 1e9)
        except NotImplementedError:
            modified = 0
    return {"length": size, "mtime_nsec": modified, "is_directory": is_directory}


def matching(pattern: Location) -> list[str]:
    """In sorted order, as paths or URLs like the pattern."""
    if not is_url(pattern):
        return sorted(glob.glob(os.fspath(pattern), recursive=True))
    system, path = _file_system(pattern)
    wrappers = os.fspath(pattern).partition("://")[0].rpartition("::")
    return sorted("".join(wrappers[:2]) + system.unstrip_protocol(p) for p in system.glob(path))


def remove(location: Location) -> None:
    if is_url(location):
        system, path = _file_system(location)
        system.rm_file(path)
    else:
        os.remove(location)
