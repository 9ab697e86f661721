"""A value that another thread will supply."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

T = TypeVar("T")
S = TypeVar("S")


class Future(Generic[T]):
    """Callbacks run on the thread that completes it, or at once if it is complete."""

    def __init__(self, *, devices: Sequence[object] | None = None) -> None:
        self._lock, self._done = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[Future[T]], None]] = []
        self._value: Any = None
        self._error: BaseException | None = None

    def done(self) -> bool:
        return self._done.is_set()

    def wait(self) -> T:
        self._done.wait()
        return self.value()

    def value(self) -> T:
        if not self.done():
            raise RuntimeError("the future has no value yet: call wait()")
        if self._error is not None:
            raise self._error
        return self._value

    def set_result(self, result: T) -> None:
        self._complete(result, None)

    def set_exception(self, result: BaseException) -> None:
        if not isinstance(result, BaseException):
            raise TypeError(f"expected an exception, but got {type(result).__name__}")
        self._complete(None, result)

    def _complete(self, value: T | None, error: BaseException | None) -> None:
        with self._lock:
            if self.done():
                raise RuntimeError("a future can be completed only once")
            self._value, self._error = value, error
            self._done.set()
        while self._callbacks:
            self._run(self._callbacks.pop(0))

    def _run(self, callback: Callable[[Future[T]], None]) -> None:
        try:
            callback(self)
        except Exception:  # There is nobody to raise it to.
            sys.excepthook(*sys.exc_info())

    def add_done_callback(self, callback: Callable[[Future[T]], None]) -> None:
        with self._lock:
            if not self.done():
                return self._callbacks.append(callback)
        self._run(callback)

    def then(self, callback: Callable[[Future[T]], S]) -> Future[S]:
        """The future of `callback(self)`."""
        following: Future[S] = Future()

        def follow(finished: Future[T]) -> None:
            try:
                result = callback(finished)
            except Exception as cause:
                error = RuntimeError(f"a future's callback raised {type(cause).__name__}: {cause}")
                error.__cause__ = cause
                return following.set_exception(error)
            following.set_result(result)

        self.add_done_callback(follow)
        return following


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """Complete when all of them are, or with the first error among them."""
    listed, lock = list(futures), threading.Lock()
    collected: Future[list[Future[Any]]] = Future()
    left = len(listed) + 1

    def count(finished: Future[Any] | None) -> None:
        nonlocal left
        error = finished._error if finished else None
        with lock:
            is_last = left == 1 or (left > 1 and error is not None)
            left = 0 if is_last else left - 1
        if is_last:
            collected._complete(listed, error)

    for future in listed:
        future.add_done_callback(count)
    count(None)
    return collected


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    return [future.wait() for future in collect_all(futures).wait()]
