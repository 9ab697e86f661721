"""Named ranges, which observers see around the operators called inside them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Self

from rushlight._C import _observers


class record_function(contextlib.ContextDecorator):
    """Names a block of code, or each call of a function, in any profile that is running."""

    def __init__(self, name: str, args: Any = None, *more: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a range's name is a str, but got {type(name).__name__}")
        self.name = name
        self.args = args
        self._values = () if args is None and not more else (args, *more)
        self._open: list[Any] = []

    def _recreate_cm(self) -> Self:
        # A decorated function may run on several threads at once.
        return type(self)(self.name, *self._values)

    def __enter__(self) -> Self:
        self._open.append(open_range(self.name, *self._values))
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._open:
            raise RuntimeError(f"the range {self.name!r} was left without being entered")
        self._open.pop().close()


def open_range(name: str, *args: Any) -> Any:
    """Returns a handle for `close_range`."""
    return _observers.Range(name if name.isascii() else as_unicode(name), args)


def as_unicode(text: str) -> str:
    """Spells out lone surrogates, which file names can hold and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def close_range(handle: Any) -> None:
    if not handle.close():
        raise RuntimeError("this range has been ended already")


class _Pushed(threading.local):
    def __init__(self) -> None:
        self.ranges: list[Any] = []


_pushed = _Pushed()


def push_range(name: str) -> None:
    _pushed.ranges.append(open_range(name))


def pop_range() -> None:
    if not _pushed.ranges:
        raise RuntimeError("there is no range to pop: this thread has popped all that it pushed")
    _pushed.ranges.pop().close()


@contextlib.contextmanager
def module_ranges() -> Iterator[None]:
    """Meanwhile each call of a module is a range, named by its path from the outermost module."""
    import weakref

    from rushlight.nn.modules import module as hooks

    paths: dict[int, tuple[weakref.ref[Any], str]] = {}
    calls = _Pushed()

    def path_of(module: Any) -> str:
        if id(module) not in paths or paths[id(module)][0]() is not module:
            for path, member in module.named_modules(prefix=type(module).__name__):
                key = id(member)
                forget = lambda _, key=key: paths.pop(key, None)  # noqa: E731
                paths[key] = weakref.ref(member, forget), as_unicode(f"nn.Module: {path}")
        return paths[id(module)][1]

    def enter(module: Any, args: Any) -> None:
        calls.ranges.append(
            (module, _observers.Range(path_of(module), (), _observers.Scope.Module))
        )

    def leave(module: Any, args: Any, output: Any) -> None:
        # A call that began before the profile has no range.
        if calls.ranges and calls.ranges[-1][0] is module:
            calls.ranges.pop()[1].close()

    with (
        hooks.register_module_forward_pre_hook(enter),
        hooks.register_module_forward_hook(leave, always_call=True),
    ):
        yield
