"""TFRecord files and tf.train.Example messages, without TensorFlow."""

from __future__ import annotations

import os
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight._C import _records
from rushlight.utils import _files
from rushlight.utils._files import Location
from rushlight.utils.data import IterableDataset, get_worker_info

__all__ = ["RecordReader", "RecordWriter", "TFRecordDataset", "parse_example", "serialize_example"]

BUFFER_SIZE = 16 << 20


def parse_example(record: bytes) -> dict[str, Any]:
    """Numbers become float32 or int64 vectors, one string `bytes`, and other strings a list."""
    return _records.parse_example(record)


def serialize_example(features: Mapping[str, Any]) -> bytes:
    """A value is a number, a string, a list of either, an array or a tensor. Shapes are lost."""
    return _records.serialize_example(
        {name: _feature_from(name, value) for name, value in features.items()}
    )


def _feature_from(name: str, value: Any) -> Tensor | list[bytes]:
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a str, not {name!r}")
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str | bytes | bytearray | memoryview) for item in items):
        return [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    try:
        numbers = rushlight.as_tensor(value, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"the feature {name!r} holds neither numbers nor strings: {error}"
        ) from None
    if numbers.is_complex():
        raise TypeError(f"the feature {name!r} is complex, which an Example cannot hold")
    return numbers.to(
        rushlight.float32 if numbers.is_floating_point() else rushlight.int64
    ).contiguous()


class RecordReader(_records.RecordReader):
    """Reads a path or a URL. `read_record` and `read_example` give None at the end.

    `compression` is "", "ZLIB" or "GZIP"; with None, the file's first bytes tell it.
    """

    def __init__(
        self, path: Location, compression: str | None = None, buffer_size: int = BUFFER_SIZE
    ) -> None:
        name = os.fsencode(path).decode(errors="backslashreplace")
        super().__init__(_files.open_source(path), name, compression, buffer_size)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read_record, None)

    def examples(self) -> Iterator[dict[str, Any]]:
        return iter(self.read_example, None)


class RecordWriter:
    """Writes a path or a URL. The file appears, whole, when the writer is closed."""

    _unclosed: Location | None = None

    def __init__(self, path: Location, compression: str = "") -> None:
        target = _files.Upload(path) if _files.is_url(path) else os.fsencode(path)
        self._writer = _records.RecordWriter(target, compression)
        self._unclosed = path

    def write(self, record: bytes | Mapping[str, Any]) -> None:
        """A mapping is written as an Example."""
        if isinstance(record, Mapping):
            record = serialize_example(record)
        self._writer.write(record if isinstance(record, bytes) else bytes(memoryview(record)))

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(self, error_type: type | None, *error: object) -> None:
        self._unclosed = None
        self._writer.close(error_type is None)

    def __del__(self) -> None:
        if self._unclosed:
            warnings.warn(
                f"{self._unclosed} was not written: its writer was never closed", stacklevel=1
            )


class _Share(NamedTuple):
    """Every `step`th record of the files, counted across them, from the `first` on."""

    files: list[str]
    first: int = 0
    step: int = 1

    def part(self, index: int, count: int, by_files: bool) -> _Share:
        if by_files and self.step == 1 and len(self.files) >= count:
            return _Share(self.files[index::count])
        return _Share(self.files, self.first + index * self.step, self.step * count)


class TFRecordDataset(IterableDataset[Any]):
    """The examples in some files, dealt out so that one rank's one worker reads each.

    files        Paths, URLs or glob patterns.
    parse        If false, records come as bytes.
    shuffle      The size of a buffer from which records are drawn. It also shuffles the files.
    shard        "files" deals out whole files while there are enough. "records" always deals out
                 records, so that the ranks' counts differ by one at most.
    rank, world_size   By default, those of the process group, if there is one.
    """

    def __init__(
        self,
        files: Location | Iterable[Location],
        transform: Callable[[Any], Any] | None = None,
        *,
        compression: str | None = None,
        parse: bool = True,
        shuffle: int = 0,
        seed: int = 0,
        shard: str = "files",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if shard not in ("files", "records"):
            raise ValueError(f'shard must be "files" or "records", not {shard!r}')
        if shuffle < 0 or shuffle is True:
            raise ValueError(f"shuffle is a number of records to draw from, not {shuffle!r}")
        patterns = [files] if isinstance(files, str | os.PathLike) else files
        self.files = [name for pattern in patterns for name in _expand(pattern)]
        self.rank, self.world_size = _place_in_group(rank, world_size)
        self.transform, self.compression, self.parse = transform, compression, parse
        self.shuffle, self.seed, self.shard = shuffle, seed, shard
        # Workers that outlive an epoch must see the next one's number.
        self._epoch = rushlight.zeros((), dtype=rushlight.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Each epoch is shuffled differently."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[Any]:
        files, order = list(self.files), f"{self.seed} {self._epoch.item()}"
        if self.shuffle:
            random.Random(order).shuffle(files)
        worker = get_worker_info()
        index, count = (worker.id, worker.num_workers) if worker else (0, 1)
        by_files = self.shard == "files"
        share = _Share(files).part(self.rank, self.world_size, by_files)
        items = self._read(share.part(index, count, by_files))
        if self.shuffle:
            items = _shuffled(items, self.shuffle, random.Random(f"{order} {self.rank} {index}"))
        return map(self.transform, items) if self.transform else items

    def _read(self, share: _Share) -> Iterator[Any]:
        gap = share.first
        for name in share.files:
            reader = RecordReader(name, self.compression)
            read = reader.read_example if self.parse else reader.read_record
            while (gap := gap and gap - reader.skip(gap)) == 0 and (item := read()) is not None:
                yield item
                gap = share.step - 1


def _expand(pattern: Location) -> list[str]:
    name = os.fspath(pattern)
    if not set(name) & set("*?[") or os.path.exists(name):
        return [name]
    if found := _files.matching(name):
        return found
    raise FileNotFoundError(f"no file matches {name}")


def _place_in_group(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        group = rushlight.distributed
        return (group.get_rank(), group.get_world_size()) if group.is_initialized() else (0, 1)
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise ValueError(f"there is no rank {rank} in a world of size {world_size}")
    return rank, world_size


def _shuffled(items: Iterator[Any], size: int, chance: random.Random) -> Iterator[Any]:
    waiting: list[Any] = []
    for item in items:
        if len(waiting) < size:
            waiting.append(item)
        else:
            place = chance.randrange(size)
            yield waiting[place]
            waiting[place] = item
    chance.shuffle(waiting)
    yield from waiting
