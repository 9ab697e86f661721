"""The autograd.Function through which autograd and vmap reach a custom operator's own rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rushlight import Tensor
from rushlight._ops import OpOverload
from rushlight.autograd.function import Function, as_tuple
from rushlight.utils._pytree import TreeSpec, _broadcast_to_and_flatten, tree_flatten, tree_leaves


@dataclass
class Rules:
    op: OpOverload
    backward: Callable[..., Any] | None = None
    setup_context: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for argument in self.op._schema.arguments[len(args) :]:
            if argument.kwarg_only:
                kwargs.setdefault(argument.name, argument.default_value)
            else:
                args += (argument.default_value,)
        leaves, inputs = tree_flatten(args, _holds_no_tensors)
        call = _Call(self, inputs, kwargs)
        function = _custom_op_with_vmap if self.vmap else _custom_op
        results = function.apply(*leaves, call)
        return call.outputs.unflatten(results)


def _holds_no_tensors(node: Any) -> bool:
    return isinstance(node, list) and not any(isinstance(item, Tensor) for item in node)


@dataclass
class _Call:
    """A Function sees only bare tensors, so lists of them are spread out, and this comes last."""

    rules: Rules
    inputs: TreeSpec
    kwargs: dict[str, Any]
    outputs: Any = None

    def spread_results(self, returned: Any) -> tuple[Any, ...]:
        results, self.outputs = tree_flatten(returned)
        return tuple(results)

    @contextmanager
    def unspread(self, ctx: Any) -> Iterator[None]:
        spread = ctx.needs_input_grad
        ctx.needs_input_grad = self.inputs.unflatten(spread[:-1])
        try:
            yield
        finally:
            ctx.needs_input_grad = spread


class _custom_op(Function):  # noqa: N801
    @staticmethod
    def forward(*spread: Any) -> Any:
        *leaves, call = spread
        return call.spread_results(call.rules.op(*call.inputs.unflatten(leaves), **call.kwargs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *leaves, call = inputs
        ctx._call = call
        if call.rules.setup_context is None:
            return
        given = {"inputs": call.inputs.unflatten(leaves), "output": call.outputs.unflatten(output)}
        if call.kwargs:
            given["keyword_only_inputs"] = call.kwargs
        with call.unspread(ctx):
            call.rules.setup_context(ctx=ctx, **given)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        call = ctx._call
        if call.rules.backward is None:
            raise RuntimeError(f"{call.rules.op} has no derivative: use register_autograd")
        with call.unspread(ctx):
            returned = as_tuple(call.rules.backward(ctx, *as_tuple(call.outputs.unflatten(grads))))
        spread = _broadcast_to_and_flatten(returned, call.inputs)
        if spread is None:
            raise RuntimeError(
                f"the backward of {call.rules.op} must return a gradient for each of its "
                f"{call.inputs.num_children} arguments, and a list of them for a list"
            )
        return *spread, None


class _custom_op_with_vmap(_custom_op):  # noqa: N801
    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *spread: Any) -> Any:
        *leaves, call = spread
        dims, args = call.inputs.unflatten(in_dims[:-1]), call.inputs.unflatten(leaves)
        returned, out_dims = call.rules.vmap(info, dims, *args, **call.kwargs)
        results = call.spread_results(returned)
        spread_dims = _broadcast_to_and_flatten(out_dims, call.outputs) or tree_leaves(out_dims)
        return results, tuple(spread_dims)
