"""A custom Function inside a transform: each level does its part and applies it again outside."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight._C import Tensor, _autograd, _transforms
from rushlight.autograd.function import Function, FunctionCtx, as_tuple, finish_call

Applied = tuple[FunctionCtx | None, Any]


def _apply_outside(cls: type[Function], args: Any) -> Applied:
    return _transforms.call_outside(cls._apply, tuple(args))


def _mapped(function: Any, values: Any) -> Any:
    if isinstance(values, tuple):
        return tuple(function(x) if isinstance(x, Tensor) else x for x in values)
    return _mapped(function, (values,))[0]


def _under_grad(level: Any, cls: type[Function], args: tuple[Any, ...]) -> Applied:
    if not cls._sets_up_context():
        raise RuntimeError(
            f"{cls.__name__} must define setup_context, and a forward without ctx, to be used "
            "under grad, vjp or jacrev"
        )
    ctx, args = cls._backward_cls(), _mapped(level.lift, args)
    node, values = _autograd._begin_function(ctx, args), _mapped(level.unwrap, args)
    with rushlight.set_grad_enabled(rushlight.is_grad_enabled() and level.outer_grad_mode):
        _, returned = _apply_outside(cls, values)
    given = {id(value): arg for value, arg in zip(values, args, strict=True) if value is not arg}
    returned = _mapped(lambda y: given[id(y)] if id(y) in given else level.wrap(y), returned)
    with rushlight.no_grad():
        cls.setup_context(ctx, args, returned)
    return ctx, finish_call(ctx, node, args, returned)


def _with_tangents(level: Any, cls: type[Function], args: tuple[Any, ...]) -> Applied:
    tangents = [level.tangent_of(x) if isinstance(x, Tensor) else None for x in args]
    versions = [x._version if isinstance(x, Tensor) else None for x in args]
    ctx, returned = _apply_outside(cls, args)
    if all(tangent is None for tangent in tangents):
        return ctx, returned
    changed = {
        id(x) for x, v in zip(args, versions, strict=True) if v is not None and x._version != v
    }

    def push_forward(ctx: Any) -> Any:
        if ctx is None or cls._sets_up_context():
            ctx = cls._backward_cls()
            cls.setup_context(ctx, args, returned)
        given = [
            rushlight.zeros_like(x)
            if t is None and isinstance(x, Tensor) and ctx._materialize_grads
            else t
            for x, t in zip(args, tangents, strict=True)
        ]
        return ctx._apply_jvp(*given)

    outputs, pushed = (
        list(as_tuple(returned)),
        as_tuple(_transforms.call_outside(push_forward, ctx)),
    )
    if len(pushed) < len(outputs):
        raise RuntimeError(
            f"{cls.__name__}.jvp returned {len(pushed)} tangents for {len(outputs)} outputs"
        )
    for i, (output, tangent) in enumerate(zip(outputs, pushed, strict=False)):
        if tangent is not None and isinstance(output, Tensor):
            # An input that is merely handed back keeps its own tangent.
            if id(output) not in changed and any(output is x for x in args):
                outputs[i] = level.primal_of(output)
            level.set_tangent(outputs[i], tangent, id(output) in changed)
    return ctx, tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def _each_sample(cls: type[Function], size: int, in_dims: Any, *values: Any) -> tuple[Any, Any]:
    """The rule of a Function that has none of its own."""
    columns = [
        [x] * size if dim is None else x.unbind() for x, dim in zip(values, in_dims, strict=True)
    ]
    results = [cls._apply(sample)[1] for sample in zip(*columns, strict=True)]
    stacked = tuple(
        rushlight.stack(each) if isinstance(each[0], Tensor) else each[0]
        for each in zip(*map(as_tuple, results), strict=True)
    )
    return stacked if isinstance(results[0], tuple) else stacked[0], 0


def _under_vmap(level: Any, cls: type[Function], args: tuple[Any, ...]) -> Applied:
    in_dims = tuple(0 if isinstance(x, Tensor) and level.is_batched(x) else None for x in args)
    values = _mapped(level.unwrap, args)
    if all(dim is None for dim in in_dims):
        return _apply_outside(cls, values)
    if cls.vmap is Function.vmap:
        returned, out_dims = _transforms.call_outside(
            _each_sample, cls, level.batch_size, in_dims, *values
        )
    else:
        returned, out_dims = _transforms.call_outside(cls.vmap, level, in_dims, *values)
    outputs = as_tuple(returned)
    dims = out_dims if isinstance(out_dims, tuple | list) else [out_dims] * len(outputs)
    wrapped = tuple(
        level.wrap(_transforms.call_outside(y.movedim, dim, 0))
        if dim is not None and isinstance(y, Tensor)
        else y
        for y, dim in zip(outputs, dims, strict=True)
    )
    return None, wrapped if isinstance(returned, tuple) else wrapped[0]


def _functionalized(level: Any, cls: type[Function], args: tuple[Any, ...]) -> Applied:
    values = _mapped(level.unwrap, args)
    versions = _mapped(lambda x: x._version, values)
    ctx, returned = _apply_outside(cls, values)
    if _mapped(lambda x: x._version, values) != versions:
        raise NotImplementedError(f"functionalize: {cls.__name__} changes an input in place")
    return ctx, _mapped(level.wrap, returned)


_RULES = {
    _transforms.GradLevel: _under_grad,
    _transforms.DualLevel: _with_tangents,
    _transforms.VmapLevel: _under_vmap,
    _transforms.Functionalizer: _functionalized,
}


def apply_at(level: Any, cls: type[Function], args: tuple[Any, ...]) -> Applied:
    return _RULES[type(level)](level, cls, args)
