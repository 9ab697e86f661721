"""The collectives, and send and receive, on tensors.

`src` and `dst` are ranks in the world, and `group_src` and `group_dst` ranks in the group. With
`async_op` a collective returns a Work.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributed._groups import (
    ProcessGroup,
    get_global_rank,
    get_group_rank,
    is_outside,
    resolved,
)
from rushlight.distributed._work import Work

__all__ = [
    "P2POp",
    "ReduceOp",
    "all_gather",
    "all_gather_coalesced",
    "all_gather_into_tensor",
    "all_gather_single",
    "all_reduce",
    "all_reduce_coalesced",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "gather",
    "irecv",
    "isend",
    "monitored_barrier",
    "recv",
    "reduce",
    "reduce_op",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "send",
]

Group = ProcessGroup | None
_COALESCED_BYTES = 4 << 20


class ReduceOp(enum.IntEnum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = reduce_op = ReduceOp  # type: ignore[attr-defined]


def _tensor(value: Tensor, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")
    return value


def _tensors(values: Sequence[Tensor] | None, name: str) -> list[Tensor]:
    if values is not None and not isinstance(values, list | tuple):
        raise TypeError(f"{name} must be a list of tensors, but got {type(values).__name__}")
    return [_tensor(value, f"each of {name}") for value in values or ()]


def member(group: Group, rank: int | None, group_rank: int | None, default: int | None) -> int:
    """A rank in the group, from whichever of the two was given."""
    if rank is not None and group_rank is not None:
        raise ValueError("pass a rank in the world or one in the group, not both")
    if group_rank is not None:
        get_global_rank(group, group_rank)
        return group_rank
    if rank is not None:
        return get_group_rank(group, rank)
    if default is None:
        raise ValueError("pass the other rank, in the world or in the group")
    return default


def _run(
    start: Callable[..., Any], async_op: bool, written: list[Tensor], sample: Tensor, *args: Any
) -> Any:
    """`start(*args)`. If the sample is on the lazy device, all the tensors go by way of the CPU."""
    if sample.is_cpu:
        if async_op:
            return Work([start(*args)], written)
        return start(*args).wait()
    copies: dict[int, Tensor] = {}

    def on_cpu(value: Any) -> Any:
        if isinstance(value, Tensor):
            return copies.setdefault(id(value), value.detach().cpu())
        return [on_cpu(item) for item in value] if isinstance(value, list) else value

    def copy_back() -> None:
        for tensor in written:
            tensor.detach().copy_(copies[id(tensor)])

    return _ended(Work([start(*map(on_cpu, args))], written, copy_back), async_op)


def _ended(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _joined(works: list[Work], async_op: bool) -> Work | None:
    def finish() -> None:
        for work in works:
            work.wait()

    calls = [call for work in works for call in work._calls]
    return _ended(Work(calls, [t for work in works for t in work._results], finish), async_op)


def barrier(
    group: Group = None,
    async_op: bool = False,
    device_ids: object = None,
    timeout: timedelta | None = None,
) -> Any:
    if is_outside(group, "barrier"):
        return None
    group = resolved(group)
    if async_op:
        return Work([group._native.barrier()], [])
    usual = group._timeout
    group.set_timeout(usual if timeout is None else timeout)
    try:
        return group._native.barrier().wait()
    finally:
        group.set_timeout(usual)


def monitored_barrier(
    group: Group = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> None:
    """Every barrier names the ranks that do not come."""
    barrier(group, timeout=timedelta(0, timeout) if isinstance(timeout, int | float) else timeout)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    if is_outside(group, "broadcast"):
        return None
    start, root = resolved(group)._native.broadcast, member(group, src, group_src, None)
    return _run(start, async_op, [tensor], _tensor(tensor, "tensor"), tensor, root)


def broadcast_coalesced(tensors: Sequence[Tensor], group: ProcessGroup, root: int) -> None:
    """Small tensors of one dtype travel together. Autograd does not see the change."""

    def flush(batch: list[Tensor]) -> None:
        if len(batch) == 1:
            broadcast(batch[0], group=group, group_src=root)
            return
        flat = rushlight.cat([tensor.reshape(-1) for tensor in batch])
        broadcast(flat, group=group, group_src=root)
        if group.rank() != root:
            for tensor, part in zip(batch, flat.split([t.numel() for t in batch]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    batches: dict[object, list[Tensor]] = {}
    sizes: dict[object, int] = {}
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        if sizes.get(kind, 0) + tensor.nbytes > _COALESCED_BYTES and kind in batches:
            flush(batches.pop(kind))
            sizes[kind] = 0
        batches.setdefault(kind, []).append(tensor.data)
        sizes[kind] = sizes.get(kind, 0) + tensor.nbytes
    for batch in batches.values():
        flush(batch)


def _all_reduce_sparse(tensor: Tensor, op: ReduceOp, group: ProcessGroup) -> None:
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise ValueError(f"sparse tensors can be summed or averaged, but got {op!r}")
    own = tensor.detach().coalesce()
    facts = [own._nnz(), own.sparse_dim(), *own.shape]
    gathered = rushlight.empty(group.size(), len(facts), dtype=rushlight.int64, device="cpu")
    all_gather_single(gathered, gathered.new_tensor(facts), group)
    for rank, (_, *theirs) in enumerate(gathered.tolist()):
        if theirs != facts[1:]:
            raise RuntimeError(
                f"ranks disagree: rank {group._ranks[group.rank()]} has a sparse tensor of shape "
                f"{tuple(own.shape)}, but rank {group._ranks[rank]} one of {tuple(theirs[1:])}"
            )
    counts = gathered[:, 0].tolist()
    indices = own.indices().new_empty(sum(counts), own.sparse_dim())
    values = own.values().new_empty(sum(counts), *own.values().shape[1:])
    all_gather(indices.split(counts), own.indices().T, group)
    all_gather(values.split(counts), own.values(), group)
    total = rushlight.sparse_coo_tensor(indices.T, values, own.shape).coalesce()
    with rushlight.no_grad():
        tensor.copy_(total / group.size() if op == ReduceOp.AVG else total)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Any:
    if is_outside(group, "all_reduce"):
        return None
    if _tensor(tensor, "tensor").is_sparse:
        _all_reduce_sparse(tensor, op, resolved(group))
        return _ended(Work([], [tensor]), async_op)
    return _run(resolved(group)._native.all_reduce, async_op, [tensor], tensor, tensor, op)


def all_reduce_coalesced(
    tensors: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "all_reduce_coalesced"):
        return None
    listed = [tensors] if isinstance(tensors, Tensor) else _tensors(tensors, "tensors")
    return _joined([all_reduce(tensor, op, group, True) for tensor in listed], async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    """The other ranks' tensors stay as they are."""
    if is_outside(group, "reduce"):
        return None
    start, root = resolved(group)._native.reduce, member(group, dst, group_dst, None)
    return _run(start, async_op, [tensor], _tensor(tensor, "tensor"), tensor, op, root)


def _shares(whole: Tensor, share: Tensor, group: Group) -> list[Tensor]:
    """One view for each rank, of a tensor that stacks or concatenates theirs."""
    count = resolved(group).size()
    if _tensor(whole, "the whole").numel() != count * _tensor(share, "the share").numel():
        raise RuntimeError(
            f"{count} tensors of shape {tuple(share.shape)} do not make up one of shape "
            f"{tuple(whole.shape)}"
        )
    rows = whole.detach()
    return list(
        (rows if rows.dim() and len(rows) % count == 0 else rows.view(-1)).tensor_split(count)
    )


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Any:
    """The ranks' tensors may differ in size, if every rank's list says how."""
    if is_outside(group, "all_gather"):
        return None
    start, outputs = resolved(group)._native.all_gather, _tensors(tensor_list, "tensor_list")
    return _run(start, async_op, outputs, _tensor(tensor, "tensor"), outputs, tensor)


def _giving(work: Work | None, result: Tensor) -> Work | None:
    if work:
        work._results = [result]
    return work


def all_gather_single(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Any:
    if is_outside(group, "all_gather_single"):
        return None
    outputs = _shares(output_tensor, input_tensor, group)
    return _giving(all_gather(outputs, input_tensor, group, async_op), output_tensor)


def all_gather_coalesced(
    output_tensor_lists: Sequence[Sequence[Tensor]],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "all_gather_coalesced"):
        return None
    pairs = list(zip(zip(*output_tensor_lists, strict=True), input_tensor_list, strict=True))
    return _joined([all_gather(outputs, own, group, True) for outputs, own in pairs], async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    if is_outside(group, "gather"):
        return None
    start, outputs = resolved(group)._native.gather, _tensors(gather_list, "gather_list")
    root = member(group, dst, group_dst, 0)
    return _run(start, async_op, outputs, _tensor(tensor, "tensor"), outputs, tensor, root)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    if is_outside(group, "scatter"):
        return None
    start, inputs = resolved(group)._native.scatter, _tensors(scatter_list, "scatter_list")
    root = member(group, src, group_src, 0)
    return _run(start, async_op, [tensor], _tensor(tensor, "tensor"), tensor, inputs, root)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "reduce_scatter"):
        return None
    start, inputs = resolved(group)._native.reduce_scatter, _tensors(input_list, "input_list")
    return _run(start, async_op, [output], _tensor(output, "output"), output, inputs, op)


def reduce_scatter_single(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "reduce_scatter_single"):
        return None
    inputs = _shares(_tensor(input, "input").contiguous(), output, group)
    return reduce_scatter(output, inputs, op, group, async_op)


all_gather_into_tensor, reduce_scatter_tensor = all_gather_single, reduce_scatter_single


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "all_to_all"):
        return None
    outputs = _tensors(output_tensor_list, "output_tensor_list")
    if not (inputs := _tensors(input_tensor_list, "input_tensor_list")):
        raise ValueError("all_to_all: expected a tensor for each rank, but got none")
    return _run(resolved(group)._native.all_to_all, async_op, outputs, inputs[0], outputs, inputs)


def _split_rows(tensor: Tensor, sizes: Sequence[int] | None, count: int) -> Sequence[Tensor]:
    if sizes is not None and len(sizes):
        return tensor.detach().split([int(size) for size in sizes])
    if (rows := math.prod(tensor.shape[:1])) % count:
        raise RuntimeError(f"all_to_all_single: {rows} rows do not divide among {count} ranks")
    return tensor.detach().tensor_split(count)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Any:
    if is_outside(group, "all_to_all_single"):
        return None
    count = resolved(group).size()
    outputs = _split_rows(_tensor(output, "output"), output_split_sizes, count)
    inputs = _split_rows(_tensor(input, "input"), input_split_sizes, count)
    return _giving(all_to_all(outputs, inputs, group, async_op), output)


def _send(
    tensor: Tensor, dst: int | None, group: Group, tag: int, group_dst: int | None, async_op: bool
) -> Any:
    if is_outside(group, "send"):
        return None
    start, peer = resolved(group)._native.send, member(group, dst, group_dst, None)
    return _run(start, async_op, [], _tensor(tensor, "tensor"), tensor, peer, tag)


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Any:
    return _send(tensor, dst, group, tag, group_dst, True)


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    _send(tensor, dst, group, tag, group_dst, False)


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Any:
    if is_outside(group, "recv"):
        return None
    start, peer = resolved(group)._native.receive, member(group, src, group_src, -1)
    return _run(start, True, [tensor], _tensor(tensor, "tensor"), tensor, peer, tag)


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """From any rank, unless one is given. Returns the sender's rank in the world."""
    if is_outside(group, "recv"):
        return -1
    if _tensor(tensor, "tensor").is_cpu:
        call = resolved(group)._native.receive(tensor, member(group, src, group_src, -1), tag)
        call.wait()
        return get_global_rank(group, call.peer())
    work = irecv(tensor, src, group, tag, group_src)
    work.wait()
    return get_global_rank(group, work.source_rank())


class P2POp:
    """One isend or irecv, for batch_isend_irecv."""

    def __init__(
        self,
        op: Callable[..., Any],
        tensor: Tensor,
        peer: int | None = None,
        group: Group = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"op must be isend or irecv, but got {op!r}")
        self.op, self.tensor, self.tag = op, _tensor(tensor, "tensor"), tag
        self.group, self.group_peer = resolved(group), member(group, peer, group_peer, None)
        self.peer = get_global_rank(group, self.group_peer)


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    if not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise ValueError("batch_isend_irecv takes a list of P2POp")
    return [each.op(each.tensor, each.peer, each.group, each.tag) for each in p2p_op_list]
