"""Loads a checkpoint into a state that is already laid out for this world."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, MutableMapping
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.distributed.checkpoint import _folder
from rushlight.distributed.checkpoint._folder import Block, Entry, FileSystemReader, Location
from rushlight.distributed.checkpoint._saving import wait_for_background
from rushlight.distributed.checkpoint._tree import (
    Path,
    TensorPart,
    as_part,
    dotted,
    leaves,
    put,
    state_of,
)
from rushlight.distributed.checkpoint.stateful import Stateful


def _checked(item: object, path: Path, entry: Entry, block: Block) -> Tensor:
    if not isinstance(item, Tensor) or (str(item.dtype), [*item.shape]) != (
        entry.dtype,
        block.sizes,
    ):
        raise ValueError(f"{block.file} does not hold what the index says of {dotted(path)!r}")
    return item


def _copy_overlap(part: TensorPart, path: Path, entry: Entry, block: Block, item: object) -> None:
    source, target = _checked(item, path, entry, block), part.tensor.detach()
    if source.layout != rushlight.strided:
        target = part.tensor
    elif source.shape != target.shape or block.offsets != part.offsets:
        for d, span in enumerate(block.overlap(part.offsets, target.shape) or ()):
            source = source.narrow(d, span.start - block.offsets[d], len(span))
            target = target.narrow(d, span.start - part.offsets[d], len(span))
    with rushlight.no_grad():
        target.copy_(source)


class _Reading:
    """Notes what is wanted of each file, so that each is read once and then dropped."""

    def __init__(self, folder: str) -> None:
        self._folder, self._entries = folder, _folder.read_index(folder)
        self._wanted: defaultdict[str, list[tuple[int, Callable[[Any], object]]]] = defaultdict(
            list
        )
        self._wholes: dict[Path, list[Any]] = {}

    def fill(self, state: dict[str, Any]) -> None:
        """Nothing is changed unless every key and shape fits."""
        open_ended = set()
        for path, leaf in leaves(state):
            if isinstance(leaf, dict) and not leaf:
                open_ended.add(path)
            elif path not in self._entries:
                raise KeyError(f"the checkpoint has no {dotted(path)!r}")
            elif part := as_part(leaf):
                self._want_part(path, part)
            else:
                self._want_whole(path)
        for path in self._entries:
            if any(path[:length] in open_ended for length in range(len(path))):
                self._want_whole(path)
        for name, uses in self._wanted.items():
            items = _folder.read_items(self._folder, name)
            for number, use in uses:
                if not isinstance(items, list) or number >= len(items):
                    raise ValueError(f"{name} does not hold what the index says")
                use(items[number])
        for path in list(self._wholes):
            put(state, path, self._assembled(path))

    def _want_part(self, path: Path, part: TensorPart) -> None:
        entry = self._entries[path]
        if entry.dtype is None or entry.shape != part.shape:
            saved = f"shape {tuple(entry.shape)}" if entry.dtype else "no tensor"
            raise ValueError(
                f"{dotted(path)!r} has shape {tuple(part.shape)}, but {saved} in the checkpoint"
            )
        if part.tensor.is_meta:
            raise ValueError(f"{dotted(path)!r} is on the meta device: call to_empty first")
        for block in entry.blocks:
            if block.overlap(part.offsets, part.tensor.shape) is not None:
                use = functools.partial(_copy_overlap, part, path, entry, block)
                self._wanted[block.file].append((block.item, use))

    def _want_whole(self, path: Path) -> None:
        blocks = self._entries[path].blocks
        items = self._wholes[path] = [None] * len(blocks)
        for number, block in enumerate(blocks):
            keep = functools.partial(items.__setitem__, number)
            self._wanted[block.file].append((block.item, keep))

    def _assembled(self, path: Path) -> Any:
        """A tensor is made only after its blocks have shown that the index's shape is true."""
        entry, items = self._entries[path], self._wholes.pop(path)
        for item, block in zip(items, entry.blocks, strict=True) if entry.dtype else ():
            _checked(item, path, entry, block)
        if len(items) == 1:
            return items[0]
        whole = TensorPart(items[0].new_empty(entry.shape), [0] * len(entry.shape), entry.shape)
        for number, block in enumerate(entry.blocks):
            if items[number].numel():
                _copy_overlap(whole, path, entry, block, items[number])
        return whole.tensor


def load(
    state_dict: MutableMapping[str, Any],
    *,
    checkpoint_id: Location | None = None,
    storage_reader: FileSystemReader | None = None,
    planner: object = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
) -> None:
    """Tensors are filled in place. An empty dict receives all that was saved under it."""
    folder = _folder.folder_from(checkpoint_id, storage_reader, planner)
    state: dict[str, Any] = {}

    def read() -> None:
        state.update({key: state_of(value) for key, value in state_dict.items()})
        _Reading(folder).fill(state)

    wait_for_background()
    _folder.on_every_rank(f"loading {folder}", read, _folder.group_from(process_group, no_dist))
    for key, value in state.items():
        if isinstance(state_dict.get(key), Stateful):
            state_dict[key].load_state_dict(value)
        else:
            state_dict[key] = value
