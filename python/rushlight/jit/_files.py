"""jit.save and jit.load, and the zip container under PyTorch's names."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import rushlight
from rushlight import _C
from rushlight._C import _graph, _io
from rushlight.jit._modules import RecursiveScriptModule, as_module
from rushlight.serialization import formats


def _as_bytes(contents: str | bytes) -> bytes:
    return contents.encode() if isinstance(contents, str) else bytes(contents)


def _target(f: Any, caller: str) -> Any:
    if formats.is_path(f):
        return os.fsencode(f)
    formats.check_file_object(f, "write", caller)
    return f


def _source(f: Any, caller: str) -> _io.Source:
    if formats.is_path(f):
        if not os.path.exists(f) or os.path.isdir(f):
            raise ValueError(f"{caller}: there is no file {os.fsdecode(f)!r}")
        with open(f, "rb") as file:
            is_regular = os.path.isfile(f)
            return (
                _io.Source.from_descriptor(file.fileno()) if is_regular else formats.source_of(file)
            )
    formats.check_file_object(f, "read", caller)
    return formats.source_of(f)


def _pytorchs_folder(source: _io.Source) -> bytes | None:
    """Where the records are, if the archive is PyTorch's. It may have been zipped again."""
    paths = (
        name.split(b"/") for name in (_io.ZipReader(source).names() if source.is_zip() else ())
    )
    marks = (path for path in paths if path[-1] in (b"constants.pkl", b"rushlight_version"))
    # An extra file may have either name, but lies deeper.
    *folders, last = min(marks, key=len, default=[b""])
    return b"/".join([*folders, b""]) if last == b"constants.pkl" else None


def save(m: Any, f: Any, _extra_files: dict[str, Any] | None = None) -> None:
    """Writes a compiled module or function, to a path or a binary file object."""
    module = as_module(m) if isinstance(m, _C.ScriptFunction) else m
    extra = {name: _as_bytes(contents) for name, contents in (_extra_files or {}).items()}
    _graph.save(module, _target(f, "jit.save"), extra)


def load(
    f: Any,
    map_location: Any = None,
    _extra_files: dict[str, Any] | None = None,
    _restore_shapes: bool = False,
) -> RecursiveScriptModule:
    """Reads what Rushlight's or PyTorch's jit.save wrote. No code from the file runs.

    Each key of `_extra_files` gets the bytes that were saved under it.
    """
    source = _source(f, "jit.load")
    if (folder := _pytorchs_folder(source)) is not None:
        from rushlight.jit import _pytorch_archive

        compiled = _pytorch_archive.load(source, folder, map_location, _extra_files)
    else:
        compiled, extra = _graph.load(source)
        for name in _extra_files or ():
            _extra_files[name] = extra.get(name, b"")  # type: ignore[index]
    module = RecursiveScriptModule(compiled)
    return module if map_location is None else module.to(rushlight.device(map_location))


class PyTorchFileWriter:
    """Nothing reaches the target before `write_end_of_file`."""

    def __init__(
        self, target: Any, compute_crc32: bool = True, storage_alignment: int = 64
    ) -> None:
        self._target, self._has_checksums = _target(target, "PyTorchFileWriter"), compute_crc32
        self._records: dict[str, Any] | None = {}

    def _unfinished(self) -> dict[str, Any]:
        if self._records is None:
            raise RuntimeError("PyTorchFileWriter: the archive is finished already")
        return self._records

    def write_record(self, name: str, data: Any, size: int) -> None:
        """`data` is bytes, a string, a storage, or the address of `size` bytes."""
        if name in self._unfinished():
            raise RuntimeError(f"PyTorchFileWriter: the record {name!r} is written already")
        if isinstance(data, int):
            data = ctypes.string_at(data, size) if data else b""
        data = (
            _io.storage_to_bytes(data) if isinstance(data, _C.UntypedStorage) else _as_bytes(data)
        )
        if not 0 <= size <= len(data):
            raise ValueError(f"PyTorchFileWriter: cannot take {size} of {len(data)} bytes")
        self._unfinished()[name] = data[:size]

    def get_all_written_records(self) -> set[str]:
        return set(self._unfinished())

    def write_end_of_file(self) -> None:
        records = {"byteorder": b"little", "version": b"3\n"} | self._unfinished()
        formats.write_records(self._target, records, self._has_checksums)
        self._records = None


class PyTorchFileReader:
    """Records are named without the folder that holds them all."""

    def __init__(self, source: Any) -> None:
        self._reader = _io.ZipReader(_source(source, "PyTorchFileReader"))
        names = self._reader.names()
        folder = names[0].partition(b"/")[0] + b"/" if names else b""
        folder = folder if all(name.startswith(folder) for name in names) else b""
        self._names = {name.removeprefix(folder).decode(errors="replace"): name for name in names}

    def get_all_records(self) -> list[str]:
        return list(self._names)

    def has_record(self, name: str) -> bool:
        return name in self._names

    def get_record(self, name: str) -> bytes:
        if name not in self._names:
            raise RuntimeError(f"PyTorchFileReader: the archive has no record {name!r}")
        return self._reader.read(self._names[name])
