"""Worker processes that fetch batches ahead of the main process.

Each worker has one pipe, and answers its requests in order. Threads in the worker read and write
the pipe, so neither side can block the other however large a message is.
"""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import queue
import random
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Any, NoReturn

import rushlight
from rushlight import multiprocessing
from rushlight.utils.data import _fetch
from rushlight.utils.data._transport import Parcel, receive

_GRACE_SECONDS = 1.0


def _encoded_error(error: Exception, worker: int) -> Parcel:
    kind, trace = type(error), "".join(traceback.format_exception(error))
    message = f"Caught {kind.__name__} in DataLoader worker process {worker}.\nOriginal {trace}"
    try:
        return Parcel(("error", (kind, message)))
    except Exception:  # The class cannot be pickled.
        return Parcel(("error", (RuntimeError, message)))


class _Verbatim(str):
    """KeyError prints the repr of its argument, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return self


def _rebuilt_error(kind: type[Exception], message: str) -> Exception:
    try:
        return kind(_Verbatim(message))
    except Exception:  # The class takes other arguments.
        return RuntimeError(message)


def _seed_worker(worker: int, base_seed: int) -> None:
    random.seed(base_seed + worker)
    rushlight.manual_seed(base_seed + worker)
    if numpy := sys.modules.get("numpy"):  # Forked workers would all draw the same numbers.
        entropy = [worker, base_seed % 2**32, base_seed >> 32, 0]
        numpy.random.seed(numpy.random.SeedSequence(entropy).generate_state(4))


def _work(
    pipe: Any, fetcher: _fetch.Fetcher, worker: int, count: int, seed: int, prepare: Any
) -> None:
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    replies: queue.SimpleQueue[Parcel] = queue.SimpleQueue()
    stopping = threading.Event()

    def listen() -> None:
        parent: Any = multiprocessing.parent_process()
        with contextlib.suppress(EOFError, OSError):
            while pipe in wait([pipe, parent.sentinel]):
                if (request := pipe.recv()) is None:
                    stopping.set()
                    return requests.put(None)
                requests.put(request)
        os._exit(1)  # The main process has died.

    def answer() -> None:
        with contextlib.suppress(OSError):
            while True:
                replies.get().send(pipe)
        os._exit(1)  # Otherwise the main process would wait for the reply for ever.

    for task in listen, answer:
        threading.Thread(target=task, daemon=True).start()
    rushlight.set_num_threads(1)
    _seed_worker(worker, seed)
    _fetch.worker_info = _fetch.WorkerInfo(worker, count, seed + worker, fetcher.dataset)
    epoch = None
    with contextlib.suppress(KeyboardInterrupt):  # The main process reports Ctrl-C.
        while (request := requests.get()) is not None and not stopping.is_set():
            try:
                if epoch is None and prepare is not None:
                    prepare(worker)
                if request[0] != epoch:
                    fetcher.start_epoch()
                    epoch = request[0]
                replies.put(Parcel(("batch", fetcher.fetch(request[1]))))
            except StopIteration:
                replies.put(Parcel(("end", None)))
            except Exception as error:
                replies.put(_encoded_error(error, worker))


def _stop(owner: int, pipes: list[Any], processes: list[Any]) -> None:
    if os.getpid() != owner:  # A forked child inherited the pool, and has no say over it.
        return
    for pipe in pipes:
        with contextlib.suppress(OSError):
            pipe.send(None)
    deadline = time.monotonic() + _GRACE_SECONDS
    for pipe, process in zip(pipes, processes, strict=True):
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
        pipe.close()


class WorkerPool:
    """Iterates over one epoch at a time. Dropping it stops the workers."""

    def __init__(self, loader: Any, fetcher: _fetch.Fetcher, seed: int) -> None:
        self._timeout, self._in_order = loader.timeout or None, loader.in_order
        self._prefetch, self._persistent = loader.prefetch_factor, loader.persistent_workers
        self._pipes: list[Any] = []
        self._processes: list[Any] = []
        self._pending: collections.deque[int] = collections.deque()  # Who owes each next batch.
        self._epoch = 0
        self.close = weakref.finalize(self, _stop, os.getpid(), self._pipes, self._processes)
        context: Any = loader.multiprocessing_context or multiprocessing
        context = multiprocessing.get_context(context) if isinstance(context, str) else context
        for worker in range(loader.num_workers):
            ours, theirs = context.Pipe()
            arguments = theirs, fetcher, worker, loader.num_workers, seed, loader.worker_init_fn
            process = context.Process(target=_work, args=arguments, daemon=True)
            with theirs:
                process.start()
            self._pipes.append(ours)
            self._processes.append(process)

    def start_epoch(self, keys: Iterator[Any]) -> None:
        while self._pending:
            self._receive()
        self._keys, self._epoch = keys, self._epoch + 1
        for _ in range(self._prefetch):
            for worker in range(len(self._pipes)):
                self._request(worker)

    def _request(self, worker: int) -> None:
        for key in self._keys:
            self._pending.append(worker)
            with contextlib.suppress(OSError):  # Receiving will say how the worker died.
                self._pipes[worker].send_bytes(pickle.dumps((self._epoch, key)))
            break

    def _receive(self) -> tuple[int, bytes, list[memoryview]]:
        awaited = [self._pending[0]] if self._in_order else list(self._pending)
        sentinels = [process.sentinel for process in self._processes]
        ready = wait([*{self._pipes[worker] for worker in awaited}, *sentinels], self._timeout)
        if not ready:
            self._fail(f"DataLoader timed out after {self._timeout} seconds")
        worker = next((worker for worker in awaited if self._pipes[worker] in ready), None)
        if worker is None:
            worker = sentinels.index(ready[0])
        else:
            try:
                self._pending.remove(worker)
                return worker, *receive(self._pipes[worker])
            except (EOFError, OSError):
                pass
            except BaseException:  # Half a message may have been read.
                self._pending.clear()
                self.close()
                raise
        process = self._processes[worker]
        process.join(_GRACE_SECONDS)
        code = process.exitcode or 0
        cause = f"killed by signal {-code}" if code < 0 else f"exit code {code}"
        self._fail(f"DataLoader worker (pid {process.pid}) exited unexpectedly: {cause}")

    def _fail(self, message: str) -> NoReturn:
        self._pending.clear()
        self.close()
        raise RuntimeError(message)

    def __next__(self) -> Any:
        while self._pending:
            worker, message, buffers = self._receive()
            kind, payload = pickle.loads(message, buffers=buffers)
            if kind == "end":
                continue
            self._request(worker)
            if kind == "error":
                raise _rebuilt_error(*payload)
            return payload
        if not self._persistent:
            self.close()
        raise StopIteration
