"""Calling a Module, and the hooks that run around its forward and backward passes."""

from __future__ import annotations

import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.utils.hooks import RemovableHandle, add_hook

Hook = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]

CALL_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

# Empty until the process has its first hook. Until then a call skips all eight tables on one test.
HOOKS_EXIST: list[bool] = []


class CallHooks(OrderedDict[int, Hook]):
    """A table of hooks that raises HOOKS_EXIST however it is written to."""

    def __setitem__(self, key: int, hook: Hook) -> None:
        HOOKS_EXIST[:] = [True]
        super().__setitem__(key, hook)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())


_global_forward_pre_hooks, _global_forward_hooks = CallHooks(), CallHooks()
_global_backward_pre_hooks, _global_backward_hooks = CallHooks(), CallHooks()
_global_forward_hooks_with_kwargs: OrderedDict[int, bool] = OrderedDict()
_global_forward_hooks_always_called: OrderedDict[int, bool] = OrderedDict()


def _add(table: Any, hook: Hook, prepend: bool, *marks: tuple[bool, Any]) -> RemovableHandle:
    HOOKS_EXIST[:] = [True]
    return add_hook(table, hook, prepend, *(mark for wanted, mark in marks if wanted))


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    keywords = with_kwargs, _global_forward_hooks_with_kwargs
    always = always_call, _global_forward_hooks_always_called
    return _add(_global_forward_hooks, hook, False, keywords, always)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_backward_hooks, hook)


@functools.cache
def _tap_function() -> Any:
    class BackwardHookFunction(rushlight.autograd.Function):
        @staticmethod
        def forward(ctx: Any, callback: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
            ctx.callback = callback
            ctx.set_materialize_grads(False)
            return tensors

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor | None) -> Gradients:
            return None, *ctx.callback(gradients)

    return BackwardHookFunction


def _tap(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values` again, with `callback` set to edit their gradients; `values` itself if none flow."""
    live = [at for at, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not live or not rushlight.is_grad_enabled():
        return values

    def spread(gradients: Gradients) -> Gradients:
        found = dict(zip(live, gradients, strict=True))
        edited = callback(tuple(found.get(at) for at in range(len(values))))
        return tuple(edited[at] for at in live)

    tapped = dict(
        zip(live, _tap_function().apply(spread, *(values[at] for at in live)), strict=True)
    )
    items = [tapped.get(at, value) for at, value in enumerate(values)]
    return getattr(type(values), "_make", tuple)(items)


class _BackwardTaps:
    """The full backward hooks of one call: it sees gradients enter the module, then leave it."""

    def __init__(self, module: Any, pre_hooks: list[Hook], hooks: list[Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.entered: Gradients = ()

    def tap_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self.leave)
        self.input_count, self.reaches_inputs = len(args), tapped is not args
        return tapped

    def tap_outputs(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return _tap(result, self.enter)
        if not isinstance(result, Tensor):
            warnings.warn("backward hooks need a Tensor or a tuple as the output", stacklevel=4)
        return _tap((result,), self.enter)[0]

    def enter(self, gradients: Gradients) -> Gradients:
        self.entered = gradients = self.run(self.pre_hooks, gradients)
        if not self.reaches_inputs:
            self.leave((None,) * self.input_count)
        return gradients

    def leave(self, gradients: Gradients) -> Gradients:
        entered, self.entered = self.entered, ()
        return self.run(self.hooks, gradients, entered) if entered else gradients

    def run(self, hooks: list[Hook], gradients: Gradients, *rest: Gradients) -> Gradients:
        for hook in hooks:
            if (edited := hook(self.module, gradients, *rest)) is None:
                continue
            if len(edited) != len(gradients):
                counts = f"{len(edited)} gradients in place of {len(gradients)}"
                raise RuntimeError(f"a backward hook returned {counts}")
            gradients = tuple(edited)
        return gradients


class Hooked:
    """The call protocol of Module."""

    forward: Callable[..., Any]
    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_hooks: OrderedDict[int, Hook]
    _backward_pre_hooks: OrderedDict[int, Hook]
    _backward_hooks: OrderedDict[int, Hook]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _is_full_backward_hook: bool | None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if HOOKS_EXIST and self._has_hooks():
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    _call_impl = _wrapped_call_impl = __call__

    def _has_hooks(self) -> bool:
        return bool(
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
        )

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        own = list(self._backward_hooks.values())
        full, on_node = (own, []) if self._is_full_backward_hook else ([], own)
        pre_hooks = [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]
        taps = _BackwardTaps(self, pre_hooks, [*_global_backward_hooks.values(), *full])
        tapped = taps.hooks or taps.pre_hooks
        result, done = None, set()
        try:
            for key, hook in [*_global_forward_pre_hooks.items(), *self._forward_pre_hooks.items()]:
                args, kwargs = self._run_pre_hook(key, hook, args, kwargs)
            if tapped:
                args = taps.tap_inputs(args)
            result = self.forward(*args, **kwargs)
            for key, hook in [*_global_forward_hooks.items(), *self._forward_hooks.items()]:
                done.add(key)
                result = self._run_hook(key, hook, args, kwargs, result)
        except Exception:
            always = {*_global_forward_hooks_always_called, *self._forward_hooks_always_called}
            for key, hook in [*_global_forward_hooks.items(), *self._forward_hooks.items()]:
                if key in always - done:
                    try:
                        result = self._run_hook(key, hook, args, kwargs, result)
                    except Exception as error:
                        warnings.warn(f"a forward hook failed too: {error}", stacklevel=3)
            raise
        if on_node:
            self._hook_last_node(result, on_node)
        return taps.tap_outputs(result) if tapped else result

    def _run_pre_hook(self, key: int, hook: Hook, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if key not in self._forward_pre_hooks_with_kwargs:
            edited = hook(self, args)
            if edited is not None:
                args = edited if isinstance(edited, tuple) else (edited,)
            return args, kwargs
        edited = hook(self, args, kwargs)
        if edited is not None and not (isinstance(edited, tuple) and len(edited) == 2):
            raise RuntimeError(f"a forward pre-hook must return None or (args, kwargs): {edited}")
        return edited or (args, kwargs)

    def _run_hook(self, key: int, hook: Hook, args: Any, kwargs: Any, result: Any) -> Any:
        keywords = (
            key in self._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs
        )
        edited = hook(self, args, kwargs, result) if keywords else hook(self, args, result)
        return result if edited is None else edited

    def _hook_last_node(self, result: Any, hooks: list[Hook]) -> None:
        while not isinstance(result, Tensor):
            result = next(iter(result.values() if isinstance(result, dict) else result))
        if result.grad_fn is not None:
            for hook in hooks:
                result.grad_fn.register_hook(functools.partial(hook, self))

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` runs before forward, and may return other arguments."""
        keywords = with_kwargs, self._forward_pre_hooks_with_kwargs
        return _add(self._forward_pre_hooks, hook, prepend, keywords)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output)` runs after forward, and may return another output."""
        keywords = with_kwargs, self._forward_hooks_with_kwargs
        always = always_call, self._forward_hooks_always_called
        return _add(self._forward_hooks, hook, prepend, keywords, always)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` runs as gradients reach the module, and may replace them."""
        return _add(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may replace the gradients of the inputs."""
        return self._add_backward_hook(hook, prepend, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older kind, which sees only the gradients of the module's last operator."""
        return self._add_backward_hook(hook, False, full=False)

    def _add_backward_hook(self, hook: Hook, prepend: bool, full: bool) -> RemovableHandle:
        if self._is_full_backward_hook not in (None, full):
            raise RuntimeError("a module cannot have both full and regular backward hooks")
        self._is_full_backward_hook = full
        return _add(self._backward_hooks, hook, prepend)
