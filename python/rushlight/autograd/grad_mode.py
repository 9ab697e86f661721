"""Switches for whether operators are recorded. Each is a context manager and a decorator."""

from __future__ import annotations

import functools

from rushlight import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, whose module is slow to import


def _resumed_inside(scope: Callable[[], Any], generator: Generator[Any, Any, Any]) -> Any:
    """Runs the generator's own code in the scope, but not its consumer's."""
    resume, value = generator.send, None
    while True:
        try:
            with scope():
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = generator.send, (yield item)
        except BaseException as error:
            resume, value = generator.throw, error


class _DecoratorContextManager:
    def __enter__(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __enter__")

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __exit__")

    def clone(self) -> Any:
        """A fresh one for each call, since calls may nest or run on several threads."""
        return type(self)()

    def __call__(self, function: Callable[..., Any]) -> Any:
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        def scoped_generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from _resumed_inside(self.clone, function(*args, **kwargs)))

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return functools.wraps(function)(scoped_generator if flags & _GENERATOR_FLAG else scoped)


class _NoParamDecoratorContextManager(_DecoratorContextManager):
    """Decorates with or without parentheses."""

    def __new__(cls, function: Any = None, **options: Any) -> Any:
        return cls()(function) if callable(function) else object.__new__(cls)


class no_grad(_NoParamDecoratorContextManager):
    def __enter__(self) -> None:
        self.prev = _C.is_grad_enabled()
        _C._set_grad_enabled(False)

    def __exit__(self, *exception: object) -> None:
        _C._set_grad_enabled(self.prev)


class enable_grad(_NoParamDecoratorContextManager):
    def __enter__(self) -> None:
        self.prev = _C.is_grad_enabled()
        _C._set_grad_enabled(True)

    def __exit__(self, *exception: object) -> None:
        _C._set_grad_enabled(self.prev)


class set_grad_enabled(_DecoratorContextManager):
    """Takes effect when it is made, so that it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        self.prev, self.mode = _C.is_grad_enabled(), mode
        _C._set_grad_enabled(mode)

    def __enter__(self) -> None:
        _C._set_grad_enabled(self.mode)

    def __exit__(self, *exception: object) -> None:
        _C._set_grad_enabled(self.prev)

    def clone(self) -> Any:
        return type(self)(self.mode)

    def __call__(self, function: Callable[..., Any]) -> Any:
        _C._set_grad_enabled(self.prev)
        return super().__call__(function)


class inference_mode(_NoParamDecoratorContextManager):
    """Like no_grad, and the tensors made inside can never be saved for a backward pass."""

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self._scope = _C._InferenceMode(self.mode)
        self._scope.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._scope.__exit__(*exception)

    def clone(self) -> Any:
        return type(self)(self.mode)
