"""The two layouts of a checkpoint: a zip archive, and the run of pickles that came before it."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from typing import Any

from rushlight._C import _io
from rushlight.serialization import settings
from rushlight.serialization.policy import Survey, plain_errors
from rushlight.serialization.storages import Reference
from rushlight.storage import UntypedStorage

Storages = dict[Reference, UntypedStorage]

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_VERSION = 1001
_COUNT_BYTES = 8


class Archive:
    """folder/data.pkl, and folder/data/KEY for each storage."""

    def __init__(self, source: _io.Source) -> None:
        self.end: int = source.size
        self.reader = _io.ZipReader(source)
        records = self.reader.names()
        self._folder = self._find_folder(records)
        if self._folder + b"constants.pkl" in records:
            raise RuntimeError(
                "load: the file is a TorchScript archive, which is for torch.jit.load"
            )
        self.pickle: bytes = self.reader.read(self._folder + b"data.pkl")
        self.is_big_endian = settings.get_default_load_endianness() == settings.LoadEndianness.BIG
        if self._folder + b"byteorder" in records:
            order = self.reader.read(self._folder + b"byteorder").strip()
            if order not in (b"little", b"big"):
                raise ValueError(f"load: the file's byte order {order[:20]!r} is unknown")
            self.is_big_endian = order == b"big"

    @staticmethod
    def _find_folder(records: list[bytes]) -> bytes:
        pickles = [name for name in records if name.rpartition(b"/")[2] == b"data.pkl"]
        if len(pickles) == 1:
            return pickles[0].removesuffix(b"data.pkl")
        listed = ", ".join(name.decode(errors="replace") for name in (pickles or records)[:5])
        if pickles:
            raise RuntimeError(f"load: the zip archive holds several checkpoints: {listed}")
        if any(name.endswith(b"rushlight_version") for name in records):
            raise RuntimeError("load: the file is a saved module, which is for torch.jit.load")
        if records and all(name.endswith(b".npy") for name in records):
            raise RuntimeError("load: the file looks like NumPy's .npz: read it with numpy.load")
        raise RuntimeError(
            "load: the file is a zip archive, but has no data.pkl and so is not a checkpoint; if "
            f"it holds one, extract that first. It holds: {listed or 'nothing'}"
        )

    def read_storage(self, reference: Reference) -> UntypedStorage:
        # Keys that differ must name records that differ, or one could be read without end.
        name = self._folder + b"data/" + reference.key.encode(errors="surrogatepass")
        if (size := self.reader.size_of(name)) != reference.nbytes:
            raise RuntimeError(
                f"load: the record {name.decode(errors='replace')} has {size} bytes, but "
                f"{reference.length} elements of {reference.dtype} need {reference.nbytes}"
            )
        return self.reader.read_storage(name)

    @staticmethod
    def write(target: Any, pickled: bytes, storages: Storages, with_byteorder: bool) -> None:
        records: dict[str, Any] = {"data.pkl": pickled}
        if with_byteorder:
            records["byteorder"] = b"little"
        records |= {f"data/{reference.key}": storage for reference, storage in storages.items()}
        records["version"] = b"3\n"
        write_records(target, records, settings.get_crc32_options())


class Legacy:
    """Pickles of a magic number, a version, the system, the object and the storages' keys.

    Each storage follows, after the count of its elements. All is little-endian on every system.
    """

    is_big_endian = False

    def __init__(self, source: _io.Source) -> None:
        self._source, self.end = source, 0
        if _LEGACY_MAGIC.to_bytes(10, "little") not in source.read(0, min(source.size, 32)):
            raise self._foreign_error()
        _, version, _ = (self._next_pickle(Survey()) for _ in range(3))
        if version != _LEGACY_VERSION:
            raise RuntimeError(
                f"load: the file's version is not {_LEGACY_VERSION}, the only one known"
            )
        start = self.end
        self._next_pickle(survey := Survey())
        self.pickle: bytes = source.read(start, self.end - start)
        identities = (
            i for i in survey.persistent_ids if not (type(i) is tuple and i[:1] == ("module",))
        )
        self._locate_storages({r.key: r for r in map(Reference.parse, identities)})

    def _foreign_error(self) -> Exception:
        looks = self._source.describe()
        kind: Callable[[str], Exception] = pickle.UnpicklingError
        if self._source.size == 0:
            kind = EOFError
        elif self._source.read(0, 1) == pickle.PROTO:
            kind = RuntimeError
        return kind(f"load: the file is not a checkpoint; it looks like {looks}")

    def _next_pickle(self, survey: Survey) -> Any:
        with plain_errors():
            value, self.end = self._source.unpickle(self.end, survey)
        return value

    def _locate_storages(self, references: dict[str, Reference]) -> None:
        keys = self._next_pickle(Survey())
        is_listed = type(keys) is list and all(type(key) is str for key in keys)
        if not is_listed or len(keys) != len(references) or set(keys) != references.keys():
            raise RuntimeError(
                "load: the file is corrupt: it does not list the storages that it uses"
            )
        self._places: dict[str, tuple[int, int]] = {}
        for key in keys:
            count = int.from_bytes(self._source.read(self.end, _COUNT_BYTES), "little")
            if count != references[key].length:
                raise RuntimeError(
                    f"load: the file is corrupt: the storage at offset {self.end} has {count} "
                    f"elements, but should have {references[key].length}"
                )
            self._places[key] = self.end + _COUNT_BYTES, references[key].nbytes
            self.end = sum(self._places[key])

    def read_storage(self, reference: Reference) -> UntypedStorage:
        return self._source.read_storage(*self._places[reference.key])

    @staticmethod
    def write(target: Any, pickled: bytes, storages: Storages, protocol: int) -> None:
        sizes = {"short": 2, "int": 4, "long": 4}
        system = {"protocol_version": _LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
        parts: list[Any] = [
            pickle.dumps(v, protocol) for v in (_LEGACY_MAGIC, _LEGACY_VERSION, system)
        ]
        parts += pickled, pickle.dumps([reference.key for reference in storages], protocol)
        for reference, storage in storages.items():
            parts += reference.length.to_bytes(_COUNT_BYTES, "little"), storage
        _io.write_parts(target, parts)


def write_records(target: Any, records: dict[str, Any], with_checksums: bool) -> None:
    """In a folder named after the file, as PyTorch does."""
    stem = os.path.splitext(os.path.basename(target))[0] if isinstance(target, bytes) else b""
    folder = stem.decode(errors="replace").replace("\\", "_").strip(".") or "archive"
    named = {f"{folder}/{name}": contents for name, contents in records.items()}
    _io.write_archive(target, named, with_checksums)


def can_seek(file: Any) -> bool:
    return file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")


def source_of(file: Any) -> _io.Source:
    """The rest of a binary file object. One that cannot seek is read into memory."""
    if not can_seek(file):
        file = io.BytesIO(file.read())
    start = file.tell()
    file.seek(0, os.SEEK_END)
    return _io.Source.from_object(file, start, max(file.tell() - start, 0))


def is_path(f: object) -> bool:
    return isinstance(f, (str, bytes, os.PathLike))


def check_file_object(f: object, method: str, caller: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{caller}: the file must be opened in binary mode, as with '{method[0]}b'")
    if not hasattr(f, method):
        raise AttributeError(
            f"{caller}: expected a path or a file object with a '{method}' method, "
            f"but got a {type(f).__name__}"
        )
