"""Process groups, and what can be asked about them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from rushlight import _C
from rushlight.distributed._rendezvous import check_place, number_from_environment, rendezvous
from rushlight.distributed._stores import PrefixStore, Store, seconds_in

__all__ = [
    "Backend",
    "GroupMember",
    "ProcessGroup",
    "default_pg_timeout",
    "destroy_process_group",
    "get_backend",
    "get_backend_config",
    "get_default_backend_for_device",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_pg_count",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_backend_available",
    "is_initialized",
    "new_group",
    "new_subgroups",
    "new_subgroups_by_enumeration",
    "split_group",
]

default_pg_timeout = timedelta(minutes=30)


class Backend(str):
    """Names only: MPI carries everything."""

    UNDEFINED, GLOO, NCCL, UCC, MPI, XCCL = "undefined", "gloo", "nccl", "ucc", "mpi", "xccl"

    def __new__(cls, name: str) -> Any:
        if not isinstance(name, str):
            raise ValueError(f"a backend's name is a string, but got {name!r}")
        return name.lower()


def is_backend_available(backend: str) -> bool:
    """Of a list such as "cpu:gloo,cuda:nccl", one part is enough."""
    parts = Backend(backend).split(",")
    return any(part.rpartition(":")[2] in ("gloo", "mpi", "xla") for part in parts)


def get_default_backend_for_device(device: object) -> str:
    if (kind := str(device).partition(":")[0]) not in ("cpu", "xla"):
        raise ValueError(f"there is no backend for the device {device}")
    return Backend.GLOO if kind == "cpu" else kind


def _checked_backend(backend: str | None) -> str:
    if backend and not is_backend_available(backend):
        raise RuntimeError(f'Rushlight has no backend {backend!r}: ask for "gloo" or "mpi"')
    return Backend(backend or Backend.UNDEFINED)


class ProcessGroup:
    """Made by init_process_group and new_group.

    `ranks` are the members' ranks in the world, and `processes` MPI's numbers for them. The
    methods that communicate take ranks in the group, and return a Work.
    """

    bound_device_id = None

    def __init__(
        self,
        ranks: list[int],
        processes: list[int],
        own_rank: int,
        timeout: timedelta,
        backend: str = Backend.MPI,
    ) -> None:
        self._ranks, self._processes, self._timeout = ranks, processes, timeout
        self._rank, self._backend = ranks.index(own_rank), backend
        self._native = _C._distributed.Group(processes, seconds_in(timeout))
        self.group_name, self.group_desc = "0", "default_pg"

    def _subgroup(self, members: Sequence[int]) -> ProcessGroup:
        """Of some ranks in this group. Its calls are in no order with this group's."""
        ranks, processes = ([each[m] for m in members] for each in (self._ranks, self._processes))
        return ProcessGroup(ranks, processes, self._ranks[self._rank], self._timeout, self._backend)

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return len(self._ranks)

    def name(self) -> str:
        return self._backend

    def set_timeout(self, timeout: timedelta) -> None:
        self._native.set_timeout(seconds_in(timeout))
        self._timeout = timeout

    def get_group_store(self) -> Store:
        return PrefixStore(f"group {self.group_name}", default_store())

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a process group cannot be pickled")

    def _start(self, name: str, *args: Any, **kwargs: Any) -> Any:
        from rushlight import distributed

        return getattr(distributed, name)(*args, group=self, **kwargs)

    def barrier(self) -> Any:
        return self._start("barrier", async_op=True)

    def allreduce(self, tensors: Any, op: Any = 0) -> Any:
        return self._start("all_reduce", _only(tensors), op, async_op=True)

    def broadcast(self, tensors: Any, root: int = 0) -> Any:
        return self._start("broadcast", _only(tensors), group_src=root, async_op=True)

    def allgather(self, outputs: Any, inputs: Any) -> Any:
        outputs = _only(outputs) if isinstance(inputs, list) else outputs
        return self._start("all_gather", outputs, _only(inputs), async_op=True)

    def send(self, tensors: Any, dstRank: int, tag: int) -> Any:
        return self._start("isend", _only(tensors), group_dst=dstRank, tag=tag)

    def recv(self, tensors: Any, srcRank: int, tag: int) -> Any:
        return self._start("irecv", _only(tensors), group_src=srcRank, tag=tag)


def _only(tensors: Any) -> Any:
    if isinstance(tensors, list) and len(tensors) != 1:
        raise ValueError(f"expected one tensor for this process, but got {len(tensors)}")
    return tensors[0] if isinstance(tensors, list) else tensors


class GroupMember:
    WORLD: ProcessGroup | None = None
    # What new_group gives to the ranks that it leaves out.
    NON_GROUP_MEMBER: Any = -100


group = GroupMember


class _World:
    store: Store | None = None
    groups_made = 0


def is_initialized() -> bool:
    return GroupMember.WORLD is not None


def default_group() -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError(
            "Default process group has not been initialized: call init_process_group first"
        )
    return GroupMember.WORLD


def default_store() -> Store:
    default_group()
    assert _World.store is not None
    return _World.store


def resolved(group: ProcessGroup | None) -> ProcessGroup:
    if group is None:
        return default_group()
    if not isinstance(group, ProcessGroup):
        if group == GroupMember.NON_GROUP_MEMBER:
            raise ValueError(f"rank {get_rank()} is not a member of the group")
        raise TypeError(f"expected a process group, but got {type(group).__name__}")
    return group


def is_outside(group: ProcessGroup | None, call: str | None = None) -> bool:
    """A call on a group that this rank is not in does nothing, and says so."""
    if not isinstance(group, int) or group != GroupMember.NON_GROUP_MEMBER:
        return False
    if call:
        warnings.warn(f"{call}: rank {get_rank()} is not a member of the group", stacklevel=3)
    return True


def join_world(
    meeting: Store | str | None, rank: int, size: int, timeout: timedelta = default_pg_timeout
) -> tuple[Store, ProcessGroup]:
    from rushlight.distributed import _job

    if meeting in (None, "env://", "xla://") and _job.has_process_manager(rank, size):
        store, rank, size = _job.meet_through_mpi(timeout)
        return store, ProcessGroup([*range(size)], [*range(size)], rank, timeout)
    if meeting is None or isinstance(meeting, str):
        meeting, rank, size = next(rendezvous(meeting or "env://", rank, size, timeout=timeout))
    check_place(rank, size)
    processes = _job.meet(meeting, rank, size, timeout)
    return meeting, ProcessGroup([*range(size)], processes, rank, timeout)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Store | None = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: object = None,
) -> None:
    """Waits for all ranks. `timeout` also bounds how long any later call may make no progress."""
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice")
    if store is not None and init_method is not None:
        raise ValueError("pass init_method or store, not both")
    backend = _checked_backend(backend)
    timeout = default_pg_timeout if timeout is None else timeout
    seconds_in(timeout)
    _World.store, world = join_world(store or init_method, rank, world_size, timeout)
    _World.groups_made, world._backend, GroupMember.WORLD = 1, backend, world


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """A group holds nothing that needs freeing. MPI stays until exit, ready for another world."""
    if not is_outside(group) and resolved(group) is GroupMember.WORLD:
        GroupMember.WORLD = _World.store = None
        _World.groups_made = 0


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: object = None,
    sort_ranks: bool = True,
) -> Any:
    """Sends nothing. Ranks must make the groups that they share in the same order."""
    world = default_group()
    members = list(world._ranks if ranks is None else map(int, ranks))
    for member in members:
        check_place(member, world.size())
    if len(set(members)) < len(members):
        raise ValueError(f"the ranks of a group must differ, but got {members}")
    backend = _checked_backend(backend) if backend else world._backend
    _World.groups_made += 1
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    made = world._subgroup(sorted(members) if sort_ranks else members)
    made.set_timeout(world._timeout if timeout is None else timeout)
    made._backend = backend
    made.group_name, made.group_desc = str(_World.groups_made - 1), group_desc or "undefined"
    return made


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:
    """This rank's group, and all of them."""
    listed = [rank for ranks in ranks_per_subgroup_list or () for rank in ranks]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"expected groups that share no rank, but got {ranks_per_subgroup_list}")
    groups = [
        new_group(ranks, timeout, backend, group_desc=group_desc)
        for ranks in ranks_per_subgroup_list
    ]
    return next((made for made in groups if not is_outside(made)), None), groups


def new_subgroups(
    group_size: int | None = None,
    group: ProcessGroup | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:
    ranks = resolved(group)._ranks
    if not group_size or group_size < 0 or len(ranks) % group_size:
        raise ValueError(f"group_size must divide {len(ranks)} ranks, but got {group_size}")
    parts = [ranks[start : start + group_size] for start in range(0, len(ranks), group_size)]
    return new_subgroups_by_enumeration(parts, timeout, backend, group_desc=group_desc)


def split_group(
    parent_pg: ProcessGroup | None = None,
    split_ranks: Sequence[Sequence[int]] | None = None,
    timeout: timedelta | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> ProcessGroup | None:
    """This rank's part, if it has one. `split_ranks` are ranks in the parent."""
    parts = [[get_global_rank(parent_pg, rank) for rank in part] for part in split_ranks or ()]
    return new_subgroups_by_enumeration(parts, timeout, backend, group_desc=group_desc)[0]


def get_rank(group: ProcessGroup | None = None) -> int:
    return -1 if is_outside(group) else resolved(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return -1 if is_outside(group) else resolved(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    return resolved(group).name()


def get_backend_config(group: ProcessGroup | None = None) -> str:
    name = get_backend(group).replace(Backend.UNDEFINED, Backend.GLOO)
    return name if ":" in name else f"cpu:{name}"


def get_pg_count() -> int:
    return _World.groups_made


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    return list(resolved(group)._ranks)


def get_group_rank(group: ProcessGroup | None, global_rank: int) -> int:
    if global_rank not in (ranks := resolved(group)._ranks):
        raise ValueError(f"rank {global_rank} is not among the group's {len(ranks)} ranks")
    return ranks.index(global_rank)


def get_global_rank(group: ProcessGroup | None, group_rank: int) -> int:
    check_place(group_rank, resolved(group).size())
    return resolved(group)._ranks[group_rank]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    known = number_from_environment("LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    if (rank := fallback_rank if known is None else known) is None:
        raise RuntimeError("LOCAL_RANK is not set: pass fallback_rank")
    return rank
