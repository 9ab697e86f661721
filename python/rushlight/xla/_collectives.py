"""PyTorch/XLA's collectives: they return new tensors, with gradients, and a new token.

On the device each is a node of the pending graph. On the CPU it runs at once.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight.distributed import ReduceOp
from rushlight.distributed._groups import join_world
from rushlight.distributed._objects import gathered_bytes
from rushlight.distributed._watch import before_leaving
from rushlight.distributed.nn.functional import LinearMap, combined, is_nonlinear
from rushlight.xla import _device, runtime
from rushlight.xla._device import DeviceLike, is_xla_tensor

Groups = Sequence[Sequence[int]] | None
_ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER, _ALL_TO_ALL, _PERMUTE = range(5)
_OPS = {
    "sum": ReduceOp.SUM,
    "mul": ReduceOp.PRODUCT,
    "min": ReduceOp.MIN,
    "max": ReduceOp.MAX,
    "and": ReduceOp.BAND,
    "or": ReduceOp.BOR,
}
_replication_devices: list[str] = []
# Each device's latest token. Every collective also takes this one, so all ranks run theirs in the
# order of the program, whichever results they keep or read.
_latest: dict[rushlight.device, Tensor] = {}


class IrValue:
    """A token. That of a collective on the CPU holds no tensor."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor = tensor


def _xla_create_token(device: DeviceLike = "") -> IrValue:
    return IrValue(
        None if str(device) == "cpu" else rushlight.zeros((), device=_device.resolved(device))
    )


def _xla_set_replication_devices(devices: Sequence[DeviceLike]) -> None:
    """Empty `groups` then stand for the replicas that have these of all the job's devices."""
    names, known = [str(each) for each in devices], _device._xla_get_all_devices()
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no device {unknown[0]} among the job's {len(known)}")
    _replication_devices[:] = names


def _xla_get_replication_devices() -> list[str]:
    return list(_replication_devices)


def _xla_get_replication_devices_count() -> int:
    return len(_replication_devices)


@functools.cache
def _own_world() -> dist.ProcessGroup:
    """For a program that never calls init_process_group."""
    return join_world(None, runtime.global_ordinal(), runtime.world_size())[1]


@functools.cache
def _group_of(world: dist.ProcessGroup, members: tuple[int, ...], is_lazy: bool) -> Any:
    before_leaving.add(_run_pending)
    return world._subgroup(members)


def _run_pending(wait: bool = True) -> None:
    """Another replica may be waiting for the result of a collective that nothing reads here."""
    _device._xla_sync_multi(list(_latest.values()), wait=wait)


def _group(groups: Groups, is_lazy: bool) -> dist.ProcessGroup:
    """The one of `groups` that this replica is in. One that is in none acts alone."""
    world = dist.group.WORLD or _own_world()
    if not groups and _replication_devices:
        each = runtime.addressable_device_count()
        groups = [sorted({int(name.partition(":")[2]) // each for name in _replication_devices})]
    groups = groups or [range(world.size())]
    listed = [replica for group in groups for replica in group]
    if len(set(listed)) < len(listed) or not all(0 <= r < world.size() for r in listed):
        raise ValueError(f"groups must list each of {world.size()} replicas at most once: {groups}")
    own = next((group for group in groups if world.rank() in group), [world.rank()])
    return _group_of(world, tuple(own), is_lazy)


def _op(reduce_type: str) -> ReduceOp:
    if reduce_type not in _OPS:
        raise ValueError(f"a reduction is one of {', '.join(_OPS)}, but got {reduce_type!r}")
    return _OPS[reduce_type]


class _Call:
    """The steps of one collective, on tensors whose first dimension is the replicas."""

    def __init__(self, sample: Tensor, token: IrValue, groups: Groups) -> None:
        if not isinstance(token, IrValue):
            raise TypeError(f"expected a token, but got {type(token).__name__}")
        self._is_lazy, self._device = is_xla_tensor(sample), sample.device
        self.token, self.group = token, _group(groups, self._is_lazy)

    def check_count(self, count: int) -> None:
        if count != self.group.size():
            raise ValueError(f"the count is {count}, but {self.group.size()} replicas take part")

    def _run(self, kind: int, op: int, ends: tuple[int, int], *tensors: Tensor) -> Any:
        tokens = None
        if self._is_lazy:
            earlier = self.token.tensor, _latest.get(self._device)
            tokens = [token for token in earlier if token is not None]
        results = _C._distributed.collective(kind, self.group._native, op, *ends, tensors, tokens)
        self.token = IrValue(results.pop() if self._is_lazy else None)
        if self.token.tensor is not None:
            _latest[self._device] = self.token.tensor
        return results[0] if len(results) == 1 else tuple(results)

    def _linear(self, kind: int, transpose: Any, *tensors: Tensor, op: int = 0) -> Any:
        return LinearMap.apply(
            functools.partial(self._run, kind, op, (-1, -1)), transpose, *tensors
        )

    def all_reduce(self, *tensors: Tensor, op: ReduceOp = ReduceOp.SUM) -> list[Tensor]:
        if is_nonlinear(op, tensors):
            return [combined(self.all_gather(tensor), op) for tensor in tensors]
        results = self._linear(_ALL_REDUCE, self.all_reduce, *tensors, op=op)
        return [results] if isinstance(results, Tensor) else list(results)

    def all_gather(self, tensor: Tensor) -> Tensor:
        return self._linear(_ALL_GATHER, self.reduce_scatter, tensor)

    def reduce_scatter(self, parts: Tensor, op: ReduceOp = ReduceOp.SUM) -> Tensor:
        if is_nonlinear(op, [parts]):
            return combined(self.all_to_all(parts), op)
        return self._linear(_REDUCE_SCATTER, self.all_gather, parts, op=op)

    def all_to_all(self, parts: Tensor) -> Tensor:
        return self._linear(_ALL_TO_ALL, self.all_to_all, parts)

    def permute(self, source: int, target: int, tensor: Tensor) -> Tensor:
        run = functools.partial(self._run, _PERMUTE, 0, (source, target))
        return LinearMap.apply(run, functools.partial(self.permute, target, source), tensor)


def _dimension(tensor: Tensor, dim: int) -> int:
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"a tensor of shape {tuple(tensor.shape)} has no dimension {dim}")
    return dim % tensor.dim()


def _split(tensor: Tensor, dim: int, count: int) -> Tensor:
    dim = _dimension(tensor, dim)
    if tensor.shape[dim] % count:
        raise ValueError(f"dimension {dim} of {tuple(tensor.shape)} does not divide by {count}")
    return tensor.unflatten(dim, (count, tensor.shape[dim] // count)).movedim(dim, 0)


def _joined(parts: Tensor, dim: int) -> Tensor:
    return parts.movedim(0, dim).flatten(dim, dim + 1)


def _scaled(tensor: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return tensor
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor * scale if is_inexact else (tensor.double() * scale).to(tensor.dtype)


def _xla_all_reduce(
    reduce_type: str, input: Tensor, token: IrValue, scale: float = 1.0, groups: Groups = None
) -> tuple[Tensor, IrValue]:
    call = _Call(input, token, groups)
    return _scaled(call.all_reduce(input, op=_op(reduce_type))[0], scale), call.token


def _xla_all_reduce_inplace(
    reduce_type: str,
    tensors: Sequence[Tensor],
    token: IrValue,
    scale: float = 1.0,
    groups: Groups = None,
) -> IrValue:
    """A leaf is changed as an optimiser would change it. Any other tensor keeps its history."""
    if not tensors:
        return token
    call = _Call(tensors[0], token, groups)
    targets = [tensor.detach() if tensor.is_leaf else tensor for tensor in tensors]
    for target, total in zip(targets, call.all_reduce(*targets, op=_op(reduce_type)), strict=True):
        target.copy_(_scaled(total, scale))
    return call.token


def _xla_all_gather(
    input: Tensor, token: IrValue, dim: int, shard_count: int, groups: Groups = None
) -> tuple[Tensor, IrValue]:
    call, own = _Call(input, token, groups), rushlight.atleast_1d(input)
    call.check_count(shard_count)
    dim = _dimension(own, dim)
    return _joined(call.all_gather(own), dim), call.token


def _xla_reduce_scatter(
    reduce_type: str,
    input: Tensor,
    token: IrValue,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
) -> tuple[Tensor, IrValue]:
    call = _Call(input, token, groups)
    call.check_count(shard_count)
    own = call.reduce_scatter(_split(input, scatter_dim, shard_count), _op(reduce_type))
    return _scaled(own, scale), call.token


def _xla_all_to_all(
    input: Tensor,
    token: IrValue,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
) -> tuple[Tensor, IrValue]:
    call, dim = _Call(input, token, groups), _dimension(input, concat_dimension)
    call.check_count(split_count)
    return _joined(call.all_to_all(_split(input, split_dimension, split_count)), dim), call.token


def _xla_collective_permute(
    input: Tensor, token: IrValue, source_target_pairs: Sequence[Sequence[int]]
) -> tuple[Tensor, IrValue]:
    """A replica that is nobody's target gets zeros."""
    call = _Call(input, token, [range(runtime.world_size())])
    target_of = {source: target for source, target in source_target_pairs}
    source_of = {target: source for source, target in source_target_pairs}
    if not len(target_of) == len(source_of) == len(source_target_pairs) or not all(
        0 <= replica < call.group.size() for replica in [*target_of, *source_of]
    ):
        raise ValueError(
            f"each of {call.group.size()} replicas may be a source once and a target once, "
            f"but the pairs are {source_target_pairs}"
        )
    own = call.group.rank()
    return call.permute(source_of.get(own, -1), target_of.get(own, -1), input), call.token


def _xla_rendezvous(
    ordinal: int, tag: str, payload: bytes = b"", replicas: Sequence[int] = ()
) -> list[bytes]:
    """Every replica's payload, in their order."""
    if ordinal != runtime.global_ordinal() or (replicas and ordinal not in replicas):
        among = list(replicas) or "all"
        raise ValueError(f"replica {runtime.global_ordinal()} cannot be {ordinal} among {among}")
    _run_pending(wait=False)
    group = _group([replicas or range(runtime.world_size())], False)
    first, *others = gathered_bytes(tag.encode(), group)
    for replica, other in zip(group._ranks[1:], others, strict=True):
        if other != first:
            raise RuntimeError(
                f"replicas disagree: {group._ranks[0]} is at the rendezvous {first.decode()!r}, "
                f"but {replica} is at {other.decode()!r}"
            )
    own = payload.encode() if isinstance(payload, str) else payload
    return [bytes(each) for each in gathered_bytes(own, group)]
