"""PyTorch/XLA's private names for records and files."""

from __future__ import annotations

from typing import Any

from rushlight.utils import _files
from rushlight.utils._files import Location
from rushlight.utils.tfrecord import BUFFER_SIZE, RecordReader


def _xla_create_tfrecord_reader(
    path: Location, compression: str = "", buffer_size: int = BUFFER_SIZE
) -> RecordReader:
    return RecordReader(path, compression, buffer_size)


def _xla_tfrecord_read(reader: RecordReader) -> bytes | None:
    return reader.read_record()


def _xla_tfexample_read(reader: RecordReader) -> dict[str, Any] | None:
    """A string becomes a tensor of int8."""
    return reader.read_example(strings_as_tensors=True)


class TfRdFile:
    def __init__(self, path: Location) -> None:
        self._source = _files.open_source(path)

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes come at the end of the file."""
        if offset < 0 or size < 0:
            raise ValueError(
                f"cannot read {size} bytes at offset {offset}: neither may be negative"
            )
        offset = min(offset, self._source.size)
        return self._source.read(offset, min(size, self._source.size - offset))


class TfWrFile:
    """What is written shows once it is flushed, or the object is dropped."""

    _is_flushed = True

    def __init__(self, path: Location) -> None:
        self._file = _files.Upload(path) if _files.is_url(path) else open(path, "wb")  # noqa: SIM115
        self._is_flushed = False

    def write(self, data: bytes | str) -> None:
        self._is_flushed = False
        self._file.write(data.encode() if isinstance(data, str) else data)

    def flush(self) -> None:
        self._file.flush()
        self._is_flushed = True

    def __del__(self) -> None:
        if not self._is_flushed:
            self.flush()
        if hasattr(self, "_file"):
            self._file.close()


_xla_tffile_open = TfRdFile
_xla_tffile_read = TfRdFile.read
_xla_tffile_create = TfWrFile
_xla_tffile_write = TfWrFile.write
_xla_tffile_flush = TfWrFile.flush
_xla_tffile_stat = _files.describe
_xla_tffs_list = _files.matching
_xla_tffs_remove = _files.remove
