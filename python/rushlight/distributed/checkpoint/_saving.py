"""Writes a checkpoint: what several ranks hold is written once, by the least busy of them."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import rushlight
from rushlight import distributed as dist
from rushlight.distributed.checkpoint import _folder
from rushlight.distributed.checkpoint._folder import Block, Entry, FileSystemWriter, Location
from rushlight.distributed.checkpoint._tree import Path, as_part, dotted, leaves, state_of


class _Offer(NamedTuple):
    """A leaf that a rank has."""

    path: Path
    dtype: str | None = None
    shape: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    nbytes: int = 0


def _offered(state_dict: Mapping[str, Any], copies: bool) -> dict[_Offer, Any]:
    offered = {}
    for path, leaf in leaves({key: state_of(value) for key, value in state_dict.items()}):
        if part := as_part(leaf):
            tensor = part.tensor.detach().to("cpu", copy=copies)
            place = map(tuple, (part.shape, part.offsets, tensor.shape))
            nbytes = tensor.numel() * tensor.element_size()
            offered[_Offer(path, str(tensor.dtype), *place, nbytes)] = tensor  # type: ignore[call-arg, arg-type]
        elif path:
            offered[_Offer(path)] = copy.deepcopy(leaf) if copies else leaf
    return offered


def _plan(offers: list[list[_Offer]], name: str) -> tuple[dict[Path, Entry], list[list[_Offer]]]:
    """The index, and what each rank writes."""
    holders: dict[_Offer, list[int]] = {}
    firsts: dict[Path, tuple[int, _Offer]] = {}
    for rank, own in enumerate(offers):
        for offer in own:
            holders.setdefault(offer, []).append(rank)
            first_rank, first = firsts.setdefault(offer.path, (rank, offer))
            if (first.dtype, first.shape) != (offer.dtype, offer.shape):
                raise ValueError(
                    f"ranks disagree on {dotted(offer.path)!r}: rank {first_rank} has "
                    f"{first.dtype} {first.shape}, but rank {rank} has {offer.dtype} {offer.shape}"
                )
    entries = {path: Entry(o.dtype, list(o.shape), []) for path, (_, o) in firsts.items()}
    duties: list[list[_Offer]] = [[] for _ in offers]
    loads = [0] * len(offers)
    for offer in sorted(holders, key=lambda offer: (len(holders[offer]), -offer.nbytes)):
        rank = min(holders[offer], key=loads.__getitem__) if offer.dtype else holders[offer][0]
        block = Block(f"{name}-{rank}.pt", len(duties[rank]), [*offer.offsets], [*offer.sizes])
        entries[offer.path].blocks.append(block)
        duties[rank].append(offer)
        loads[rank] += offer.nbytes
    for path, entry in entries.items():
        entry.check_covered(path)
    return entries, duties


def _alone(value: Any) -> Any:
    """A view would take all of its base into the file."""
    is_strided = isinstance(value, rushlight.Tensor) and value.layout == rushlight.strided
    return (
        value.clone() if is_strided and value.untyped_storage().nbytes() > value.nbytes else value
    )


def _write(
    gather: Any, folder: str, writer: FileSystemWriter, group: dist.ProcessGroup | None
) -> None:
    rank, offered = group.rank() if group else 0, {}
    together = functools.partial(_folder.on_every_rank, f"saving to {folder}", group=group)

    def offer() -> tuple[str, list[_Offer]]:
        if not writer.overwrite and os.path.exists(os.path.join(folder, _folder.INDEX)):
            raise FileExistsError("there is a checkpoint already, and overwrite is False")
        offered.update(gather())
        return os.urandom(8).hex(), list(offered)

    names, offers = zip(*together(offer), strict=True)
    entries: dict[Path, Entry] = {}
    path = os.path.join(folder, f"{names[0]}-{rank}.pt")

    def write_share() -> None:
        planned, duties = _plan(list(offers), names[0])
        entries.update(planned)
        os.makedirs(folder, exist_ok=True)
        if duties[rank]:
            rushlight.save([_alone(offered[duty]) for duty in duties[rank]], path)
            # Better to find out now that it could not be loaded.
            if unsafe := rushlight.serialization.get_unsafe_globals_in_checkpoint(path):
                raise TypeError(
                    f"the state holds {', '.join(unsafe)}, which could run code when loaded; "
                    "allow it with torch.serialization.add_safe_globals"
                )
            if writer.sync_files:
                _folder.flush_to_disk(path)

    try:
        together(write_share)
    except BaseException:
        _folder.discard(path)
        raise
    together(lambda: _folder.commit(folder, entries, writer.sync_files) if rank == 0 else None)


@functools.cache
def _background() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "checkpoint")


def wait_for_background() -> None:
    if _background.cache_info().currsize:
        _background().submit(int).result()


def save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: Location | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: object = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
) -> None:
    """Every rank calls it. Values under one key are taken to be equal, unless they are parts."""
    folder = _folder.folder_from(checkpoint_id, storage_writer, planner)
    group = _folder.group_from(process_group, no_dist)
    wait_for_background()
    _write(
        lambda: _offered(state_dict, False),
        folder,
        storage_writer or FileSystemWriter(folder),
        group,
    )


def async_save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: Location | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: object = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
) -> Future[None]:
    """Copies the state, and writes the copy while training goes on."""
    folder = _folder.folder_from(checkpoint_id, storage_writer, planner)
    group = _folder.group_from(process_group, no_dist)
    offered, writer = _offered(state_dict, True), storage_writer or FileSystemWriter(folder)
    group = group and group._subgroup(range(group.size()))
    return _background().submit(_write, lambda: offered, folder, writer, group)
