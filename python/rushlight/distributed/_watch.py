"""Tells each rank at once when another has ended, failed or died.

Ranks append a line to one key of a TCPStore as they go. Its server appends one for a rank whose
connection breaks first.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import multiprocessing.util
import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from rushlight import _C
from rushlight.distributed._errors import DistError
from rushlight.distributed._stores import DEFAULT_TIMEOUT, Store, pauses
from rushlight.distributed._tcp_store import bequeath

_KEY = "departures"
_DIED = "died, or lost its connection"
# Long enough for what a rank has sent to leave its host.
_LINGER_SECONDS = 2.0
# A launcher, which can say more, gets this long to end a stuck rank first.
_STUCK_SECONDS = 3.0


# What a rank that ends well must finish first, since others may wait for it.
before_leaving: set[Callable[[], None]] = set()


def _uncaught_exception() -> BaseException | None:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if isinstance(error, SystemExit):
        return (error.__context__ or error) if error.code else None
    return error


class Watch:
    """`holder` is the rank that serves the store, if one does."""

    def __init__(self, store: Store, rank: int, size: int, holder: int | None) -> None:
        self._store, self._rank, self._size, self._holder = store.clone(), rank, size, holder
        self._store.set_timeout(timedelta(seconds=5))  # It must not hold up the exit.
        self._process = os.getpid()
        self._fates: dict[int, str] = {}
        self._is_leaving = self._is_deaf = False
        self.first_failure: str | None = None
        # mpiexec counts a process as failed unless it finishes MPI, which all must do together.
        self.finishes_mpi = False
        listener = store.clone()
        listener.set_timeout(DEFAULT_TIMEOUT)
        bequeath(listener, _KEY, self._line(_DIED, False, []))
        threading.Thread(target=self._listen, args=[listener], name="watch", daemon=True).start()
        atexit.register(self._leave)
        if multiprocessing.parent_process():  # Where atexit may not run.
            multiprocessing.util.Finalize(None, self._leave, exitpriority=0)

    def _line(self, fate: str, has_finished: bool, blamed: list[int]) -> str:
        return json.dumps([self._rank, fate, has_finished, blamed]) + "\n"

    def _listen(self, store: Store) -> None:
        offset = 0
        try:
            while True:
                if news := store._request([b"get_after", _KEY.encode(), b"%d" % offset], 3600):
                    offset += len(news[0])
                    for line in news[0].splitlines():
                        self._note(*json.loads(line))
        except DistError:
            if self._holder is not None:
                self._note(self._holder, _DIED, False, [])
            self._is_deaf = True

    def _note(self, rank: int, fate: str, has_finished: bool, blamed: list[int]) -> None:
        if rank == self._rank or rank in self._fates:
            return
        self._fates[rank] = fate
        if not has_finished:
            self.first_failure = self.first_failure or f"rank {rank} {fate}"
        _C._distributed.report_gone(rank, fate, has_finished)
        if self._rank in blamed:
            time.sleep(_STUCK_SECONDS)
            if not self._is_leaving:
                os.write(2, f"rank {self._rank} is stuck and ends: rank {rank} {fate}\n".encode())
                os._exit(1)

    def _leave(self) -> None:
        if self._is_leaving or os.getpid() != self._process:
            return
        self._is_leaving = True
        native, error = _C._distributed, _uncaught_exception()
        if error is None:
            for finish in before_leaving:
                with contextlib.suppress(RuntimeError):
                    finish()
            line = self._line("has ended without making this call", True, [])
        else:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:400]
            line = self._line(f"failed with {cause}", False, native.absentees())
        with contextlib.suppress(DistError):
            self._store.append(_KEY, line)
        if error is None:
            for _ in pauses(float("inf") if self.finishes_mpi else _LINGER_SECONDS):
                native.poll()
                if len(self._fates) == self._size - 1 or self.first_failure or self._is_deaf:
                    break
        elif self._holder == self._rank:
            time.sleep(0.05)  # For the server to pass the line on.
        native.stop()
        if self.finishes_mpi and error is None and not self.first_failure:
            native.finish()
