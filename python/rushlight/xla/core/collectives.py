"""The collectives of xla_model, which keep the tokens out of sight. All have gradients."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.xla import _collectives as low
from rushlight.xla import runtime
from rushlight.xla._collectives import Groups, IrValue
from rushlight.xla._device import DeviceLike
from rushlight.xla.core.xla_model import _on_cpu

__all__ = [
    "REDUCE_AND",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "REDUCE_MUL",
    "REDUCE_OR",
    "REDUCE_SUM",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast_master_param",
    "collective_broadcast",
    "collective_permute",
    "mesh_reduce",
    "reduce_gradients",
    "reduce_scatter",
    "rendezvous",
    "set_replication",
]

REDUCE_SUM, REDUCE_MUL, REDUCE_MIN, REDUCE_MAX = "sum", "mul", "min", "max"
REDUCE_AND, REDUCE_OR = "and", "or"


def _count(groups: Groups) -> int:
    return low._group(groups, False).size()


def all_reduce(
    reduce_type: str,
    inputs: Tensor | Sequence[Tensor],
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """One tensor gives a new one. Those of a list are changed in place."""
    if isinstance(inputs, Tensor):
        return low._xla_all_reduce(reduce_type, inputs, IrValue(), scale, groups)[0]
    low._xla_all_reduce_inplace(reduce_type, inputs, IrValue(), scale, groups)
    return inputs


def all_gather(
    value: Tensor,
    dim: int = 0,
    groups: Groups = None,
    output: Tensor | None = None,
    pin_layout: bool = True,
) -> Tensor:
    result, _ = low._xla_all_gather(value, IrValue(), dim, _count(groups), groups)
    return result if output is None else output.copy_(result)


def reduce_scatter(
    reduce_type: str,
    input: Tensor,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Tensor | None = None,
    pin_layout: bool = True,
) -> Tensor:
    how = scale, scatter_dim, shard_count, groups
    result, _ = low._xla_reduce_scatter(reduce_type, input, IrValue(), *how)
    return result if output is None else output.copy_(result)


def all_to_all(
    value: Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Tensor:
    how = split_dimension, concat_dimension, split_count, groups
    return low._xla_all_to_all(value, IrValue(), *how)[0]


def collective_permute(value: Tensor, pairs: Sequence[Sequence[int]]) -> Tensor:
    return low._xla_collective_permute(value, IrValue(), pairs)[0]


def collective_broadcast(
    tensors: Sequence[Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    if root_ordinal not in (members := low._group(groups, False)._ranks):
        raise ValueError(f"the root {root_ordinal} is not among the replicas {members}")
    values = [tensor.detach() for tensor in tensors]
    if runtime.global_ordinal() != root_ordinal:
        for value in values:
            value.zero_()
    all_reduce(REDUCE_SUM, values, groups=groups)


def broadcast_master_param(model: rushlight.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])


def reduce_gradients(optimizer: Any, groups: Groups = None, pin_layout: bool = True) -> None:
    """Averages them over each group."""
    grads = [
        p.grad for each in optimizer.param_groups for p in each["params"] if p.grad is not None
    ]
    if (count := _count(groups)) > 1:
        all_reduce(REDUCE_SUM, grads, 1 / count, groups)


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    return low._xla_rendezvous(runtime.global_ordinal(), tag, payload, replicas)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    """`reduce_fn` of every replica's data, which is pickled with its tensors on the CPU."""
    rushlight.save(_on_cpu(data), saved := io.BytesIO())
    payloads = rendezvous(tag, saved.getvalue())
    return reduce_fn([rushlight.load(io.BytesIO(each), weights_only=False) for each in payloads])


def set_replication(device: DeviceLike, devices: Sequence[DeviceLike]) -> None:
    low._xla_set_replication_devices(devices)
    low._device._xla_set_default_device(device)
