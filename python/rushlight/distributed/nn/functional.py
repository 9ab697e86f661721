"""Collectives that return new tensors and have gradients, of any order.

The gradient is that of the sum of all ranks' losses, so every rank must run backward through them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.autograd import Function
from rushlight.distributed._collectives import Group, ReduceOp

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
]


class LinearMap(Function):
    """A linear map between the ranks' tensors, given with its transpose."""

    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], transpose: Any, *tensors: Tensor) -> Any:
        ctx.transpose = transpose
        return run(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        results = ctx.transpose(*grads)
        return None, None, *([results] if isinstance(results, Tensor) else results)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=rushlight.contiguous_format)


def _zeros(tensor: Tensor, count: int) -> tuple[Tensor, ...]:
    return tuple(tensor.new_zeros(tensor.shape) for _ in range(count))


def combined(stacked: Tensor, op: ReduceOp) -> Tensor:
    """The reduction along the first dimension, in operators that have gradients."""
    if op == ReduceOp.PRODUCT:
        return stacked.prod(0, dtype=stacked.dtype)
    return stacked.amin(0) if op == ReduceOp.MIN else stacked.amax(0)


def is_nonlinear(op: ReduceOp, tensors: Sequence[Tensor]) -> bool:
    """Whether a gradient is wanted that takes every rank's values to work out."""
    is_recorded = rushlight.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return is_recorded and op in (ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    if is_nonlinear(op, [tensor]):
        return combined(rushlight.stack(all_gather(tensor, group)), op)

    def run(own: Tensor) -> Tensor:
        dist.all_reduce(total := _copy(own), op, group)
        return total

    return LinearMap.apply(run, lambda grad: all_reduce(grad, op, group), tensor)


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Tensor:
    def run(own: Tensor) -> Tensor:
        dist.broadcast(shared := _copy(own), src, group)
        return shared

    def transpose(grad: Tensor) -> Tensor:
        return _only_on(src, reduce(grad, src, group=group))

    return LinearMap.apply(run, transpose, tensor)


def _only_on(rank: int, tensor: Tensor) -> Tensor:
    """Zeros elsewhere, which keep their history: all ranks must make the same backward calls."""
    return (
        tensor
        if dist.get_rank() == rank
        else tensor.masked_fill(tensor.new_ones((), dtype=rushlight.bool), 0)
    )


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """On the other ranks the result holds their own tensor, and passes on no gradient."""
    if is_nonlinear(op, [tensor]):
        total = all_reduce(tensor, op, group)
        return total.where(total.new_tensor(dist.get_rank() == dst).bool(), tensor.detach())

    def run(own: Tensor) -> Tensor:
        dist.reduce(total := _copy(own), dst, op, group)
        return total

    def transpose(grad: Tensor) -> Tensor:
        shared = broadcast(grad, dst, group)
        return shared / dist.get_world_size(group) if op == ReduceOp.AVG else shared

    return LinearMap.apply(run, transpose, tensor)


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    def run(own: Tensor) -> tuple[Tensor, ...]:
        dist.all_gather(parts := _zeros(own, dist.get_world_size(group)), own, group)
        return parts

    def transpose(*grads: Tensor) -> Tensor:
        return reduce_scatter(_zeros(grads[0], 1)[0], grads, group=group)

    return LinearMap.apply(run, transpose, tensor)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None
) -> Tensor:
    """`output` receives the values too."""
    count, shapes = dist.get_world_size(group), [tensor.shape for tensor in input_list]
    if is_nonlinear(op, input_list):
        total = combined(rushlight.stack(all_to_all(_zeros(output, count), input_list, group)), op)
        output.detach().copy_(total.detach())
        return total

    def run(*inputs: Tensor) -> Tensor:
        dist.reduce_scatter(output, inputs, op, group)
        return _copy(output)

    def transpose(grad: Tensor) -> tuple[Tensor, ...]:
        share = grad / count if op == ReduceOp.AVG else grad
        return all_to_all([grad.new_empty(shape) for shape in shapes], [share] * count, group)

    return LinearMap.apply(run, transpose, *input_list)


def gather(tensor: Tensor, dst: int = 0, group: Group = None) -> tuple[Tensor, ...]:
    """The other ranks get zeros."""

    def run(own: Tensor) -> tuple[Tensor, ...]:
        parts = _zeros(own, dist.get_world_size(group))
        dist.gather(own, parts if dist.get_rank() == dst else None, dst, group)
        return parts

    return LinearMap.apply(run, lambda *grads: scatter(grads, dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Group = None) -> Tensor:
    """Every rank passes a list, of which the others' give only the shape."""

    def run(*parts: Tensor) -> Tensor:
        (own,) = _zeros(parts[0], 1)
        dist.scatter(own, parts if dist.get_rank() == src else None, src, group)
        return own

    return LinearMap.apply(run, lambda grad: gather(grad, src, group), *tensors)


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Group = None
) -> tuple[Tensor, ...]:
    shapes = [tensor.shape for tensor in input_tensor_list]

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        dist.all_to_all(output_tensor_list, inputs, group)
        return tuple(map(_copy, output_tensor_list))

    def transpose(*grads: Tensor) -> tuple[Tensor, ...]:
        return all_to_all([grads[0].new_empty(shape) for shape in shapes], grads, group)

    return LinearMap.apply(run, transpose, *input_tensor_list)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
) -> Tensor:
    shape = input.shape

    def run(own: Tensor) -> Tensor:
        dist.all_to_all_single(output, own, output_split_sizes, input_split_sizes, group)
        return _copy(output)

    def transpose(grad: Tensor) -> Tensor:
        back = grad.new_empty(shape)
        return all_to_all_single(back, grad, input_split_sizes, output_split_sizes, group)

    return LinearMap.apply(run, transpose, input)
