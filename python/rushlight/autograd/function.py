"""Functions whose backward is written by hand."""

from __future__ import annotations

import functools

from rushlight import _C
from rushlight._C import Tensor, _autograd, _observers
from rushlight.autograd.grad_mode import no_grad

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class FunctionCtx:
    """Carries what `forward` wants `backward` to know."""

    needs_input_grad: tuple[bool, ...]
    to_save: tuple[Tensor | None, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    saved_for_forward: tuple[Tensor | None, ...] = ()
    _in_jvp = False
    _materialize_grads = True
    _forward_cls: type[Function]
    _link: Any

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for index, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward can only save tensors, but argument {index} is a "
                    f"{type(tensor).__name__}: keep it as an attribute of ctx"
                )
        self.to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.saved_for_forward if self._in_jvp else self._link.saved_tensors()

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """What `saved_tensors` gives inside `jvp`."""
        self.saved_for_forward = tensors

    def _apply_jvp(self, *tangents: Tensor | None) -> Any:
        self._in_jvp = True
        try:
            return self._forward_cls.jvp(self, *tangents)
        finally:
            self._in_jvp, self.saved_for_forward = False, ()

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that forward changed in place. It must return them."""
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, rather than None, for an output that has no gradient."""
        self._materialize_grads = bool(value)

    def apply(self, *grads: Tensor | None) -> Any:
        function = self._forward_cls
        overrides_vjp = function.vjp is not Function.vjp
        return (function.vjp if overrides_vjp else function.backward)(self, *grads)


BackwardCFunction = FunctionCtx


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def finish_call(ctx: FunctionCtx, node: Any, args: tuple[Any, ...], returned: Any) -> Any:
    """Gives what forward returned its history."""
    # Taken off the context, where they would keep the outputs and so the graph alive.
    marked = [
        vars(ctx).pop(name, ()) for name in ("to_save", "dirty_tensors", "non_differentiable")
    ]
    results = _autograd._finish_function(node, args, as_tuple(returned), *marked)
    return results if isinstance(returned, tuple) else results[0]


def _with_defaults(forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    import inspect

    bound = inspect.signature(forward).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args


class Function:
    """Subclasses define the static methods `forward` and `backward`, and are called by `apply`.

    `forward` takes the context first, unless the subclass also defines `setup_context`.
    """

    generate_vmap_rule = False
    _backward_cls: type[FunctionCtx]

    def __init_subclass__(cls) -> None:
        cls._backward_cls = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_forward_cls": cls})

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(f"a Function is not called directly: use {type(self).__name__}.apply")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError(f"{ctx._forward_cls.__name__} does not define backward")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """The outputs' tangents from the inputs', for forward mode."""
        raise NotImplementedError(f"{ctx._forward_cls.__name__} does not define jvp")

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> Any:
        """Returns `(outputs, out_dims)` for a whole batch. Without it, vmap loops."""
        raise NotImplementedError("this Function does not define vmap")

    @classmethod
    def _sets_up_context(cls) -> bool:
        return cls.setup_context is not Function.setup_context

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if cls._sets_up_context():
            args = _with_defaults(cls.forward, args, kwargs)
        elif kwargs:
            args = _with_defaults(cls.forward, (None, *args), kwargs)[1:]
        if _C._graph.is_tracing():
            from rushlight.jit._recording import apply_function

            return apply_function(cls, args)
        if not _observers.is_watched():
            return cls._apply(args)[1]
        with _observers.Range(cls.__name__, args, _observers.Scope.Function):
            return cls._apply(args)[1]

    @classmethod
    def _apply(cls, args: tuple[Any, ...]) -> tuple[FunctionCtx | None, Any]:
        if (level := _C._transforms.innermost()) is not None:
            from rushlight.autograd._transformed_function import apply_at

            return apply_at(level, cls, args)
        ctx = cls._backward_cls()
        node = _autograd._begin_function(ctx, args)
        with no_grad():
            if cls._sets_up_context():
                cls.setup_context(ctx, args, returned := cls.forward(*args))
            else:
                returned = cls.forward(ctx, *args)
        return ctx, finish_call(ctx, node, args, returned)


class _Undifferentiable(Function):
    """Passes on the first `count` tensors, and raises if a backward pass reaches them."""

    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Any) -> Any:
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that is @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a backward that autograd cannot follow, so that a second derivative raises."""

    @functools.wraps(backward)
    def unrecorded(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        if not _C.is_grad_enabled():
            return returned
        results = as_tuple(returned)
        return _Undifferentiable.apply(len(results), *results, *grads, *ctx.saved_tensors)

    return unrecorded
