"""Runs a function in several processes, and stops them all when one fails."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from typing import Any

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "spawn",
    "start_processes",
]

# How long a process may take to obey SIGTERM before it is killed.
_TERMINATION_SECONDS = 30.0


class ProcessException(Exception):  # noqa: N818
    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index = msg, error_index
        self.error_pid = self.pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The function raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """The process ended with a signal or an exit code other than 0."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*super().__reduce__()[1], self.exit_code, self.signal_name)


def _interrupt_when_orphaned() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    # A job that a script started in the background ignores SIGINT.
    is_deaf = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    os.kill(os.getpid(), signal.SIGTERM if is_deaf else signal.SIGINT)


def _run(function: Callable[..., Any], index: int, arguments: Iterable[Any], report: Any) -> None:
    threading.Thread(target=_interrupt_when_orphaned, daemon=True).start()
    try:
        function(index, *arguments)
    except KeyboardInterrupt:  # The parent reports Ctrl-C, or is gone.
        pass
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), str(number))


class ProcessContext:
    """The processes that start_processes began."""

    def __init__(self, processes: list[Any], reports: list[Any]) -> None:
        self.processes = processes
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}
        self._reports = {pipe: index for index, pipe in enumerate(reports)}
        self._tracebacks: dict[int, str] = {}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for a process to end, and tells whether all have.

        If one has failed, the others get `grace_period` seconds to end, and are then stopped.
        """
        for sentinel in self._wait(timeout):
            index = self.sentinels.pop(sentinel)
            self.processes[index].join()
            if self.processes[index].exitcode:
                self._stop(grace_period)
                raise self._failure(index)
        return not self.sentinels

    def _wait(self, timeout: float | None) -> list[Any]:
        """Reads reports meanwhile, as one that is larger than its pipe holds up the sender."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.sentinels:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            ready: list[Any] = wait([*self._reports, *self.sentinels], left)
            reports = [pipe for pipe in ready if pipe in self._reports]
            if not reports:
                return ready
            for pipe in reports:
                index = self._reports.pop(pipe)
                with pipe, contextlib.suppress(EOFError, OSError):
                    self._tracebacks[index] = pipe.recv()
        return []

    def _join_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))

    def _stop(self, grace_period: float | None = None) -> None:
        self._join_all(grace_period or 0)
        for process in self.processes:
            process.terminate()
        self._join_all(_TERMINATION_SECONDS if grace_period is None else grace_period)
        for process in self.processes:
            process.kill()
            process.join()

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode
        if trace := self._tracebacks.get(index):
            return ProcessRaisedException(f"process {index} raised an error:\n{trace}", index, pid)
        name = _signal_name(-code) if code < 0 else None
        cause = f"signal {name}" if name else f"exit code {code}"
        return ProcessExitedException(
            f"process {index} terminated with {cause}", index, pid, code, name
        )


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in `nprocs` processes. Unless `join`, returns them still running."""
    context: Any = multiprocessing.get_context(start_method)
    processes: list[Any] = []
    reports: list[Any] = []
    try:
        for index in range(nprocs):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon)
            with theirs:
                process.start()
            processes.append(process)
            reports.append(ours)
    except BaseException:
        ProcessContext(processes, reports)._stop()
        raise
    running = ProcessContext(processes, reports)
    if not join:
        return running
    while not running.join():
        pass
    return None


spawn = start_processes
