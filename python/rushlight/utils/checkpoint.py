"""Trades time for memory: a function's activations are dropped, and recomputed for backward."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import rushlight
from rushlight import Tensor, autograd
from rushlight._missing import missing_names as _missing_names
from rushlight.amp.autocast_mode import current_region

Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]

_early_stop = contextvars.ContextVar[bool | None]("early_stop", default=None)


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function did not repeat the first."""


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Whether recomputation ends once it has all that backward needs. Read during forward."""
    token = _early_stop.set(enable)
    try:
        yield
    finally:
        _early_stop.reset(token)


def noop_context_fn() -> Contexts:
    return nullcontext(), nullcontext()


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def check_backward_validity(inputs: Iterable[Any]) -> None:
    if not any(tensor.requires_grad for tensor in _tensors_in(inputs)):
        warnings.warn(
            "None of the inputs have requires_grad=True, so a re-entrant checkpoint gives no "
            "gradients: pass use_reentrant=False",
            stacklevel=2,
        )


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The accelerators that hold these tensors, and their generators' states: always none."""
    return [], []


def set_device_states(devices: Sequence[int], states: Any, *, device_type: Any = None) -> None:
    if devices:
        raise RuntimeError(f"there is no accelerator to restore, but got devices {devices}")


class _Call:
    """A call that can be made again as it first was. Autograd keeps its tensor arguments."""

    def __init__(self, function: Any, args: Sequence[Any], preserves_rng: bool) -> None:
        self.function = function
        self.count = len(args)
        self.others = {at: x for at, x in enumerate(args) if not isinstance(x, Tensor)}
        self.rng_state = rushlight.random._all_states() if preserves_rng else None
        self.cpu_autocast, self.xla_autocast = current_region(), current_region("xla")

    def arguments(self, tensors: Iterable[Tensor]) -> tuple[Any, ...]:
        rest = iter(tensors)
        return tuple(self.others[i] if i in self.others else next(rest) for i in range(self.count))

    def repeat(self, args: Sequence[Any]) -> Any:
        with rushlight.random.fork_rng(enabled=self.rng_state is not None):
            if self.rng_state is not None:
                rushlight.random._set_all_states(self.rng_state)
            with rushlight.enable_grad(), self.cpu_autocast.clone(), self.xla_autocast.clone():
                return self.function(*args)


class CheckpointFunction(autograd.Function):
    """The re-entrant kind: one node, whose backward runs the function and a pass of its own."""

    @staticmethod
    def forward(ctx: Any, run_function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        ctx.call = _Call(run_function, args, preserve_rng_state)
        ctx.save_for_backward(*_tensors_in(args))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if not autograd._is_checkpoint_valid():
            raise RuntimeError(
                "a re-entrant checkpoint works with neither autograd.grad nor "
                "backward(inputs=...): pass use_reentrant=False"
            )
        args = detach_variable(ctx.call.arguments(ctx.saved_tensors))
        returned = ctx.call.repeat(args)
        outputs = returned if isinstance(returned, tuple) else (returned,)
        used = [at for at, x in enumerate(outputs) if isinstance(x, Tensor) and x.requires_grad]
        if not used:
            raise RuntimeError("no output of the checkpointed function requires grad")
        autograd.backward([outputs[at] for at in used], [grads[at] for at in used])
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in args)


class _Keep(autograd.Function):
    """Saves tensors as any node does, so that an enclosing checkpoint can drop them in turn."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensors: list[Tensor]) -> Any:
        ctx.save_for_backward(*tensors)
        return anchor.clone()


class _Slot:
    """Stands in the graph for one saved tensor, and holds it from recomputation until its use."""

    def __init__(self, tensor: Tensor) -> None:
        self.looks = tuple(tensor.shape), tensor.dtype, tensor.device
        self.tensor: Tensor | None = None
        self.version = 0


class _Recomputed(BaseException):
    """Ends a recomputation early. It passes through the function's own `except Exception`."""


class _Region:
    """The kind that is not re-entrant: the graph is recorded as usual, with slots for tensors."""

    def __init__(
        self, call: _Call, args: Sequence[Any], context: Any, stops_early: bool, checks: bool
    ) -> None:
        self.call, self.context, self.stops_early, self.checks = call, context, stops_early, checks
        anchor = rushlight.empty(0, device="cpu", requires_grad=True)
        self.keeper = _Keep.apply(anchor, _tensors_in(args)).grad_fn
        self.slots: list[weakref.ref[_Slot]] = []
        self.is_finished = False

    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot(tensor)
        self.slots.append(weakref.ref(slot))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self.recompute()
        tensor, slot.tensor = slot.tensor, None
        assert tensor is not None
        if tensor._version != slot.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation inside a checkpoint: a tensor of shape {tuple(tensor.shape)}"
            )
        return tensor

    def recompute(self) -> None:
        count, expected = 0, len(self.slots)

        def refill(tensor: Tensor) -> Tensor:
            nonlocal count
            tensor = tensor.detach()
            if count < expected and (slot := self.slots[count]()) is not None:
                looks = _Slot(tensor).looks
                if self.checks and looks != slot.looks:
                    raise CheckpointError(
                        f"saved tensor {count} of a checkpointed function was {slot.looks} in "
                        f"forward, but {looks} when recomputed: both runs must do the same"
                    )
                slot.tensor, slot.version = tensor, tensor._version
            count += 1
            # A backward pass inside the function needs only what has been saved so far.
            if count == expected and (self.stops_early or not self.is_finished):
                raise _Recomputed
            return tensor

        args = self.call.arguments(self.keeper.saved_tensors)
        hooks = autograd.graph.saved_tensors_hooks(refill, lambda tensor: tensor)
        with contextlib.suppress(_Recomputed), hooks, self.context:
            self.call.repeat(args)
        if count != expected:
            raise CheckpointError(
                f"a checkpointed function saved {expected} tensors in forward, but {count} when "
                "recomputed: both runs must do the same"
            )


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Returns `function(*args, **kwargs)`, and keeps only the arguments for the backward pass.

    `context_fn` gives one context for the first run and one for the second.
    """
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; False is the better choice", stacklevel=2)
    if use_reentrant is None or use_reentrant:
        if kwargs or debug or context_fn is not noop_context_fn:
            raise ValueError("keyword arguments, context_fn and debug need use_reentrant=False")
        check_backward_validity(args)
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check is 'default' or 'none', got {determinism_check!r}")
    if not rushlight.is_grad_enabled():
        return function(*args, **kwargs)
    first_context, second_context = context_fn()
    call = _Call(functools.partial(function, **kwargs), args, preserve_rng_state)
    stops_early = early_stop if _early_stop.get() is None else bool(_early_stop.get())
    region = _Region(call, args, second_context, stops_early, determinism_check == "default")
    with autograd.graph.saved_tensors_hooks(region.pack, region.unpack), first_context:
        result = function(*args, **kwargs)
    region.is_finished = True
    return result


def _run_in_turn(functions: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs a chain in `segments` parts, and checkpoints each but the last."""
    chain = list(functions)
    if not 0 < segments <= len(chain):
        raise ValueError(f"cannot cut {len(chain)} functions into {segments} segments")
    size = len(chain) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        part = functools.partial(_run_in_turn, chain[start : start + size])
        input = checkpoint(
            part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state
        )
    return _run_in_turn(chain[last:], input)


__getattr__ = _missing_names(__name__)
