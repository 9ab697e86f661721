"""Modes that see every operator below autograd, and help for wrapper subclasses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from rushlight import _C


class TorchDispatchMode:
    """Inside a `with` block, its __torch_dispatch__ sees every operator, backward ones too."""

    def __torch_dispatch__(
        self,
        func: Any,
        types: Iterable[type],
        args: Iterable[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_dispatch__")

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _pop_mode()


class BaseTorchDispatchMode(TorchDispatchMode):
    """Runs each operator unchanged."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


_push_mode = _C._push_on_torch_dispatch_stack
_pop_mode = _C._pop_torch_dispatch_stack
_get_current_dispatch_mode = _C._get_torch_dispatch_mode


def _get_current_dispatch_mode_stack() -> list[TorchDispatchMode]:
    return [_C._get_dispatch_stack_at(i) for i in range(_C._len_torch_dispatch_stack())]


def is_in_torch_dispatch_mode(include_infra_modes: bool = True) -> bool:
    return _get_current_dispatch_mode() is not None


@contextmanager
def _pop_mode_temporarily() -> Iterator[TorchDispatchMode]:
    mode = _pop_mode()
    try:
        yield mode
    finally:
        _push_mode(mode)


@contextmanager
def _disable_current_modes() -> Iterator[list[TorchDispatchMode]]:
    with ExitStack() as stack:
        count = _C._len_torch_dispatch_stack()
        yield [stack.enter_context(_pop_mode_temporarily()) for _ in range(count)]


def is_traceable_wrapper_subclass(t: object) -> bool:
    hooks = "__tensor_flatten__", "__tensor_unflatten__"
    return isinstance(t, _C.Tensor) and all(hasattr(t, hook) for hook in hooks)


def return_and_correct_aliasing(func: Any, args: Any, kwargs: dict[str, Any], out: Any) -> Any:
    """Gives the arguments that `func` wrote to in place of `out`. The dispatch links views."""
    schema = func._schema
    if not schema.returns or not all(result.is_write for result in schema.returns):
        return out
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    written = [given[argument.name] for argument in schema.arguments if argument.is_write]
    return written[0] if len(schema.returns) == 1 else tuple(written)
