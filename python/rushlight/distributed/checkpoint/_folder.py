"""A checkpoint's folder: its index, and the files that the index names.

docs/scaling.md describes the format. Data files are never overwritten, and the index is replaced
in one step, so the folder holds a whole checkpoint at every moment.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import rushlight
from rushlight import distributed as dist
from rushlight.distributed._objects import gathered_objects
from rushlight.distributed.checkpoint._tree import DEEPEST, Path, dotted, lies_inside

INDEX = "checkpoint.json"
FORMAT, VERSION = "rushlight sharded checkpoint", 1
_DATA_FILE = re.compile(r"[0-9a-f]{16}-\d+\.pt")
T = TypeVar("T")
Location = str | os.PathLike[str]


class CheckpointException(RuntimeError):  # noqa: N818
    """Raised on every rank. `failures` says what went wrong on each that failed."""

    def __init__(self, msg: str, failures: dict[int, str] | None = None) -> None:
        super().__init__(msg)
        self.failures = failures or {}


class FileSystemReader:
    def __init__(self, path: Location) -> None:
        self.path = path


class FileSystemWriter:
    """Each rank writes one file on one thread, whatever the other options say."""

    def __init__(
        self,
        path: Location,
        single_file_per_rank: bool = True,
        sync_files: bool = True,
        thread_count: int = 1,
        per_thread_copy_ahead: int = 0,
        cache_staged_state_dict: bool = False,
        overwrite: bool = True,
    ) -> None:
        self.path, self.sync_files, self.overwrite = path, sync_files, overwrite


def folder_from(checkpoint_id: Location | None, storage: Any, planner: object) -> str:
    if planner is not None or not isinstance(storage, FileSystemReader | FileSystemWriter | None):
        raise NotImplementedError("checkpoints in Rushlight take no planner or custom storage")
    if not (folder := os.fspath(checkpoint_id or (storage.path if storage else ""))):
        raise ValueError("pass the checkpoint's folder as checkpoint_id")
    if "://" in folder:
        raise NotImplementedError(f"a checkpoint goes in a folder that all ranks see, not {folder}")
    return os.path.abspath(folder)


def group_from(given: dist.ProcessGroup | None, no_dist: bool) -> dist.ProcessGroup | None:
    return None if no_dist or not dist.is_initialized() else given or dist.group.WORLD


def on_every_rank(what: str, task: Callable[[], T], group: dist.ProcessGroup | None) -> list[T]:
    """All ranks' results. If the task fails on one, it raises on all."""
    cause, result = None, None
    try:
        result = task()
    except Exception as error:
        cause = error
    own = result, cause and f"{type(cause).__name__}: {cause}"
    outcomes: list[Any] = gathered_objects(own, group) if group else [own]
    if failures := {rank: text for rank, (_, text) in enumerate(outcomes) if text}:
        rank, text = next(iter(failures.items()))
        raise CheckpointException(f"{what} failed on rank {rank}: {text}", failures) from cause
    return [each for each, _ in outcomes]


@dataclass
class Block:
    """Item `item` of the list in a data file. For a tensor, it lies at `offsets`."""

    file: str
    item: int
    offsets: list[int]
    sizes: list[int]

    def overlap(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[range] | None:
        spans = [
            range(max(a, b), min(a + m, b + n))
            for a, m, b, n in zip(self.offsets, self.sizes, offsets, sizes, strict=True)
        ]
        return spans if all(spans) else None


@dataclass
class Entry:
    """A value that is no tensor has no dtype, and one block."""

    dtype: str | None
    shape: list[int]
    blocks: list[Block]

    def check_covered(self, path: Path) -> None:
        """The blocks must fill the tensor exactly."""
        filled = [block for block in self.blocks if math.prod(block.sizes)]
        fits = all(lies_inside(block.offsets, block.sizes, self.shape) for block in self.blocks)
        if (
            not fits
            or not self.blocks
            or sum(math.prod(block.sizes) for block in filled) != math.prod(self.shape)
            or any(a.overlap(b.offsets, b.sizes) is not None for a, b in _neighbours(filled))
        ):
            raise ValueError(
                f"the parts of {dotted(path)!r} overlap, or do not fill {tuple(self.shape)}"
            )


def _neighbours(blocks: list[Block]) -> list[tuple[Block, Block]]:
    """The pairs that meet along the dimension in which the blocks differ most."""
    if len(blocks) < 2 or not blocks[0].sizes:
        return []
    d = max(range(len(blocks[0].sizes)), key=lambda d: len({b.offsets[d] for b in blocks}))
    ordered = sorted(blocks, key=lambda block: block.offsets[d])
    pairs = []
    for position, block in enumerate(ordered):
        for later in range(position + 1, len(ordered)):
            if ordered[later].offsets[d] >= block.offsets[d] + block.sizes[d]:
                break
            pairs.append((block, ordered[later]))
    return pairs


def flush_to_disk(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def discard(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.remove(path)


def commit(folder: str, entries: dict[Path, Entry], flushes: bool) -> None:
    """Replaces the index, and then removes the files of older or unfinished checkpoints."""
    listed = [
        {"path": path, **vars(entry), "blocks": [vars(block) for block in entry.blocks]}
        for path, entry in entries.items()
    ]
    kept = {block.file for entry in entries.values() for block in entry.blocks}
    if absent := kept - set(os.listdir(folder)):
        raise FileNotFoundError(f"{min(absent)} is not in {folder}: all ranks must share it")
    draft = os.path.join(folder, f"{INDEX}.new")
    try:
        with open(draft, "w") as file:
            json.dump({"format": FORMAT, "version": VERSION, "entries": listed}, file)
        for path in (draft, folder) if flushes else ():
            flush_to_disk(path)
    except OSError:
        discard(draft, *(os.path.join(folder, name) for name in kept))
        raise
    os.replace(draft, os.path.join(folder, INDEX))
    if flushes:
        flush_to_disk(folder)
    for name in os.listdir(folder):
        if _DATA_FILE.fullmatch(name) and name not in kept:
            discard(os.path.join(folder, name))


def _entry_from(listed: dict[str, Any]) -> tuple[Path, Entry]:
    path = tuple(tuple(step) if isinstance(step, list) else step for step in listed["path"])
    entry = Entry(listed["dtype"], listed["shape"], [Block(**b) for b in listed["blocks"]])
    numbers = itertools.chain(entry.shape, *([b.item, *b.offsets, *b.sizes] for b in entry.blocks))
    if not 0 < len(path) <= DEEPEST or not all(type(n) is int and n >= 0 for n in numbers):
        raise ValueError(f"the entry {dotted(path)!r} has a bad path or number")
    if not all(_DATA_FILE.fullmatch(block.file) for block in entry.blocks):
        raise ValueError(f"the entry {dotted(path)!r} names a file that is not a data file")
    entry.check_covered(path)
    return path, entry


def read_index(folder: str) -> dict[Path, Entry]:
    path = os.path.join(folder, INDEX)
    if not os.path.exists(path) and os.path.exists(os.path.join(folder, ".metadata")):
        raise ValueError(
            f"{folder} is in PyTorch's sharded format; turn it into one file there, with "
            "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch`, for torch.load"
        )
    with open(path, "rb") as file:
        try:
            index = json.load(file)
            kind, version = index["format"], index["version"]
            if (kind, version) == (FORMAT, VERSION):
                return dict(map(_entry_from, index["entries"]))
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from None
    raise ValueError(
        f"{path} is {kind!r} version {version}; this reads {FORMAT!r} version {VERSION}"
    )


def read_items(folder: str, name: str) -> list[Any]:
    try:
        return rushlight.load(os.path.join(folder, name), map_location="cpu", weights_only=True)
    except Exception as error:
        raise ValueError(f"cannot read {name}: {error}") from error
