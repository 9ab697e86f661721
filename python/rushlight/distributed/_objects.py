"""The collectives on Python objects. These are pickled, so ranks must trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributed import _collectives as calls
from rushlight.distributed._collectives import Group, member
from rushlight.distributed._groups import is_outside, resolved

__all__ = [
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
]


def _tensor_on(data: bytearray) -> Tensor:
    if not data:
        return rushlight.empty(0, dtype=rushlight.uint8, device="cpu")
    return rushlight.frombuffer(data, dtype=rushlight.uint8)


def _lengths(*lengths: int) -> Tensor:
    return rushlight.tensor(lengths, dtype=rushlight.int64, device="cpu")


def _pickled(value: object) -> bytearray:
    return bytearray(pickle.dumps(value))


def _check_list(values: Sequence[Any] | None, name: str, length: int) -> None:
    if values is None or len(values) != length:
        got = None if values is None else len(values)
        raise ValueError(f"{name} must be a list of {length}, one for each rank, but got {got}")


def gathered_bytes(own: bytes, group: Group) -> list[bytearray]:
    lengths = _lengths(*[0] * resolved(group).size())
    calls.all_gather_single(lengths, _lengths(len(own)), group)
    parts = [bytearray(length) for length in lengths.tolist()]
    calls.all_gather([_tensor_on(part) for part in parts], _tensor_on(bytearray(own)), group)
    return parts


def gathered_objects(own: object, group: Group) -> list[Any]:
    return [pickle.loads(part) for part in gathered_bytes(pickle.dumps(own), group)]


def _exchanged(outgoing: list[bytearray], group: Group) -> list[bytearray]:
    lengths = _lengths(*[0] * len(outgoing))
    calls.all_to_all_single(lengths, _lengths(*map(len, outgoing)), group=group)
    incoming = [bytearray(length) for length in lengths.tolist()]
    calls.all_to_all([*map(_tensor_on, incoming)], [*map(_tensor_on, outgoing)], group)
    return incoming


def _agree_on_root(root: int, group: Group) -> None:
    """Raises, naming both, if two ranks have different ones."""
    calls.broadcast(_lengths(), group=group, group_src=root)


def all_gather_object(object_list: list[Any], obj: object, group: Group = None) -> None:
    if not is_outside(group, "all_gather_object"):
        _check_list(object_list, "object_list", resolved(group).size())
        object_list[:] = gathered_objects(obj, group)


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    if is_outside(group, "gather_object"):
        return
    group, root = resolved(group), member(group, dst, group_dst, 0)
    if group.rank() == root:
        _check_list(object_gather_list, "object_gather_list", group.size())
    elif object_gather_list:
        raise ValueError("only the destination may pass object_gather_list")
    _agree_on_root(root, group)
    outgoing = [_pickled(obj) if rank == root else bytearray() for rank in range(group.size())]
    incoming = _exchanged(outgoing, group)
    if group.rank() == root and object_gather_list is not None:
        object_gather_list[:] = map(pickle.loads, incoming)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    if is_outside(group, "scatter_object_list"):
        return
    if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
        raise ValueError("scatter_object_output_list must be a list with a place for the object")
    group, root = resolved(group), member(group, src, group_src, 0)
    outgoing = [bytearray()] * group.size()
    if group.rank() == root:
        _check_list(scatter_object_input_list, "scatter_object_input_list", group.size())
        outgoing = [_pickled(value) for value in scatter_object_input_list or ()]
    _agree_on_root(root, group)
    scatter_object_output_list[0] = pickle.loads(_exchanged(outgoing, group)[root])


def _fill(object_list: list[Any], data: bytearray, sender: int) -> None:
    values = pickle.loads(data)
    if len(values) != len(object_list):
        raise RuntimeError(
            f"ranks disagree: rank {sender} sent {len(values)} objects, "
            f"but rank {resolved(None).rank()} has a list of {len(object_list)}"
        )
    object_list[:] = values


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
) -> None:
    if is_outside(group, "broadcast_object_list"):
        return
    group, root = resolved(group), member(group, src, group_src, 0)
    data = _pickled(list(object_list)) if group.rank() == root else bytearray()
    length = _lengths(len(data))
    calls.broadcast(length, group=group, group_src=root)
    data = data or bytearray(int(length))
    calls.broadcast(_tensor_on(data), group=group, group_src=root)
    if group.rank() != root:
        _fill(object_list, data, group._ranks[root])


def send_object_list(
    object_list: Sequence[Any],
    dst: int | None = None,
    group: Group = None,
    device: object = None,
    group_dst: int | None = None,
    use_batch: bool = False,
) -> None:
    if not is_outside(group, "send_object_list"):
        data = _pickled(list(object_list))
        for tensor in (_lengths(len(data)), _tensor_on(data)):
            calls.send(tensor, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
    use_batch: bool = False,
) -> int:
    if is_outside(group, "recv_object_list"):
        return -1
    length = _lengths(0)
    sender = calls.recv(length, src, group, group_src=group_src)
    data = bytearray(int(length))
    calls.recv(_tensor_on(data), sender, group)
    _fill(object_list, data, sender)
    return sender
