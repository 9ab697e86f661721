"""Stores of keys and bytes, through which processes find each other."""

from __future__ import annotations

import contextlib
import copy
import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Self

from rushlight.distributed._errors import DistStoreError, QueueEmptyError
from rushlight.distributed._table import CHANGING, Message, Table, encode, take_message

__all__ = ["FileStore", "HashStore", "PrefixStore", "Store"]

DEFAULT_TIMEOUT = timedelta(seconds=300)
_FOREVER = 1e9
_FILE_HEADER = b"rushlight store 1\n"


def seconds_in(timeout: timedelta) -> float:
    """Zero stands for no limit."""
    if not isinstance(timeout, timedelta):
        raise TypeError(f"a timeout is a datetime.timedelta, but got {timeout!r}")
    if timeout < timedelta():
        raise ValueError(f"a timeout cannot be negative, but got {timeout.total_seconds()} s")
    return min(timeout.total_seconds() or _FOREVER, _FOREVER)


def pauses(seconds: float) -> Iterator[None]:
    """Yields at once, and then after ever longer sleeps until the time is up."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(0.001 + waited / 8, 0.2, seconds - waited))
        yield


def _bytes(value: str | bytes) -> bytes:
    if not isinstance(value, str | bytes | bytearray):
        raise TypeError(f"a store holds str or bytes, but got {type(value).__name__}")
    return value.encode() if isinstance(value, str) else bytes(value)


class Store:
    """A kind of store defines `_request`. One of a user's needs only `set`, `get` and `add`."""

    timeout = DEFAULT_TIMEOUT

    def _request(self, request: Message, seconds: float) -> Message | None:
        """None if the request was still waiting after that time."""
        raise NotImplementedError(f"{type(self).__name__} does not define {request[0].decode()}")

    def _ask(
        self, operation: bytes, key: str, *operands: str | bytes, seconds: float | None = None
    ) -> Message:
        seconds = seconds_in(self.timeout) if seconds is None else seconds
        answer = self._request([operation, _bytes(key), *map(_bytes, operands)], seconds)
        if answer is None:
            raise DistStoreError(f"timed out after {seconds:.3g} s waiting for the key {key!r}")
        return answer

    def set_timeout(self, timeout: timedelta) -> None:
        seconds_in(timeout)
        self.timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        self._ask(b"set", key, value)

    def get(self, key: str) -> bytes:
        """Waits for the key."""
        return self._ask(b"get", key)[0]

    def add(self, key: str, amount: int) -> int:
        return int(self._ask(b"add", key, f"{amount:d}")[0])

    def append(self, key: str, value: str | bytes) -> None:
        self._ask(b"append", key, value)

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        """A key that is absent counts as empty. Returns the value that it then has."""
        return self._ask(b"compare_set", key, expected, desired)[0]

    def delete_key(self, key: str) -> bool:
        return self._ask(b"delete", key) == [b"1"]

    def check(self, keys: Sequence[str]) -> bool:
        return all(self._ask(b"check", key) == [b"1"] for key in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        deadline = time.monotonic() + seconds_in(self.timeout if timeout is None else timeout)
        for key in keys:
            self._ask(b"wait", key, seconds=max(deadline - time.monotonic(), 0))

    def list_keys(self) -> list[str]:
        return [key.decode() for key in self._ask(b"keys", "")]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        for key, value in list(zip(keys, values, strict=True)):
            self.set(key, value)

    def queue_push(self, key: str, value: str | bytes) -> None:
        self._ask(b"push", key, value)

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        if block:
            return self._ask(b"pop", key)[0]
        if (answer := self._request([b"pop", _bytes(key)], 0)) is None:
            raise QueueEmptyError(f"the queue {key!r} is empty")
        return answer[0]

    def queue_len(self, key: str) -> int:
        return int(self._ask(b"length", key)[0])

    def barrier(self, key: str, world_size: int, timeout: timedelta | None = None) -> None:
        turn, place = divmod(self.add(key, 1) - 1, world_size)
        if place == world_size - 1:
            self.set(f"{key}/open {turn}", "")
        self.wait([f"{key}/open {turn}"], timeout)

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> Self:
        """Another handle on the same keys, with a timeout of its own."""
        return copy.copy(self)


def _applied(table: Table, request: Message) -> Message | None:
    try:
        return table.apply(request)
    except ValueError as error:
        raise DistStoreError(f"the key {request[1].decode()!r}: {error}") from None


class HashStore(Store):
    """For the threads of one process."""

    def __init__(self) -> None:
        self._table, self._changed = Table(), threading.Condition()

    def _request(self, request: Message, seconds: float) -> Message | None:
        deadline = time.monotonic() + seconds
        with self._changed:
            while (answer := _applied(self._table, request)) is None:
                if not self._changed.wait(deadline - time.monotonic()):
                    return None
            self._changed.notify_all()
            return answer


class _Log:
    """The changes to a table, in a file that is locked for each request."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._table, self._offset, self._lock = Table(), 0, threading.Lock()

    def apply(self, request: Message, creates: bool = True) -> Message | None:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags if creates else flags & ~os.O_CREAT, 0o666)

        with self._lock, open(self.path, "a+b", opener=opener) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if file.seek(0, os.SEEK_END) == 0:
                file.write(_FILE_HEADER)
                self._table, self._offset = Table(), 0
            file.seek(self._offset)
            if self._offset == 0 and file.read(len(_FILE_HEADER)) != _FILE_HEADER:
                raise DistStoreError(f"{self.path} holds something other than a store")
            news = bytearray(file.read())
            try:
                while (change := take_message(news)) is not None:
                    self._table.apply(change)
            except ValueError as error:
                raise DistStoreError(f"the store {self.path} is damaged: {error}") from None
            if news:  # Its writer died.
                file.truncate(file.tell() - len(news))
            answer = _applied(self._table, request)
            if answer is not None and request[0] in CHANGING:
                file.write(encode(request))
            self._offset = file.seek(0, os.SEEK_END)
            return answer


def _leave(log: _Log, users: int) -> None:
    """The last user removes the file, and one that comes later must not make it anew."""
    with contextlib.suppress(OSError, DistStoreError):
        if log.apply([b"add", b"\0left", b"1"], creates=False) == [b"%d" % users]:
            os.remove(log.path)


class FileStore(Store):
    """For processes that share a file system with locks."""

    def __init__(self, file_name: str | os.PathLike[str], world_size: int = -1) -> None:
        self.path = os.fspath(file_name)
        self._log = _Log(os.path.abspath(self.path))
        self._original: FileStore | None = None
        self.check([""])
        if world_size > 0:
            from multiprocessing.util import Finalize

            # Unlike weakref.finalize, it also runs when a child of multiprocessing ends.
            Finalize(self, _leave, (self._log, world_size), exitpriority=-1)

    def _request(self, request: Message, seconds: float) -> Message | None:
        answers = (self._log.apply(request) for _ in pauses(seconds))
        return next((answer for answer in answers if answer is not None), None)

    def list_keys(self) -> list[str]:
        return [key for key in super().list_keys() if not key.startswith("\0")]

    def clone(self) -> Self:
        other = super().clone()
        other._original = self  # Which keeps the file.
        return other


class PrefixStore(Store):
    """Puts `prefix/` before every key of another store."""

    def __init__(self, prefix: str, store: Store) -> None:
        if not isinstance(store, Store):
            raise ValueError(f"PrefixStore needs a store, but got {store!r}")
        self._prefix, self.underlying_store, self.timeout = prefix, store, store.timeout

    def _request(self, request: Message, seconds: float) -> Message | None:
        operation, key, *operands = request
        key = f"{self._prefix}/".encode() + key
        return self.underlying_store._request([operation, key, *operands], seconds)

    def clone(self) -> Self:
        other = super().clone()
        other.underlying_store = self.underlying_store.clone()
        return other
