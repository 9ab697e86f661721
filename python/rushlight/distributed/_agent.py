"""The launcher on one host: meets the other hosts', starts the ranks, and restarts them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import rushlight
from rushlight.distributed import _workers
from rushlight.distributed._errors import DistNetworkError, DistStoreError
from rushlight.distributed._rendezvous import rank_variables
from rushlight.distributed._stores import PrefixStore, Store, pauses
from rushlight.distributed._tcp_store import TCPStore, bequeath
from rushlight.distributed._workers import Output, Worker
from rushlight.distributed.elastic.multiprocessing.api import SignalException
from rushlight.distributed.elastic.multiprocessing.errors import ChildFailedError


@dataclass
class Job:
    command: list[str]
    # The position in the command at which a rank is given --local-rank, if it is.
    local_rank_at: int | None
    name: str
    role: str
    ranks_here: int
    fewest_hosts: int
    most_hosts: int
    # None if the hosts are numbered as they come.
    host_number: int | None
    address: str
    port: int
    # None if whichever host can listen on the address does.
    serves: bool | None
    join_seconds: float
    # How long the fewest hosts wait for more.
    last_call_seconds: float
    restarts: int
    poll_seconds: float
    shutdown_seconds: float
    signals: list[signal.Signals]
    log_folder: str | None
    # For each local rank, as in Output.
    logged: list[int]
    shown: list[int]


@contextlib.contextmanager
def _raising_on(numbers: list[signal.Signals]) -> Iterator[None]:
    def handle(number: int, frame: object) -> None:
        raise SignalException(f"got {signal.Signals(number).name}", signal.Signals(number))

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Agent:
    """The first host serves the store, for the launchers and for the ranks.

    Each attempt has keys of its own. The first failure on any host ends it on all.
    """

    def __init__(self, job: Job) -> None:
        self._job, timeout = job, timedelta(seconds=job.join_seconds)
        try:
            self._tcp = TCPStore(job.address, job.port, None, job.serves is not False, timeout)
        except DistNetworkError:
            if job.serves is not None:
                raise
            self._tcp = TCPStore(job.address, job.port, timeout=timeout)
        self._is_first = self._tcp._server is not None
        self._store = PrefixStore(f"launchers/{job.name}", self._tcp)

    def run(self) -> None:
        rushlight.as_torch()
        job = self._job
        with _raising_on(job.signals), tempfile.TemporaryDirectory(prefix="rushlight-") as scratch:
            folder = scratch
            if job.log_folder or any(job.logged):
                os.makedirs(job.log_folder or tempfile.gettempdir(), exist_ok=True)
                folder = tempfile.mkdtemp(prefix="rushlight-", dir=job.log_folder)
                print(f"rushlight launch: the logs are in {folder}", file=sys.stderr)
            self._store.add("present", 1)
            try:
                while True:
                    attempt = self._store.add("attempt", 0)
                    if (failure := self._attempt(attempt, folder)) is None:
                        break
                    if attempt >= job.restarts:
                        raise ChildFailedError(failure)
                    self._store.compare_set("attempt", str(attempt), str(attempt + 1))
                    count = f"{attempt + 1} of {job.restarts}"
                    print(f"rushlight launch: {failure}; restart {count}", file=sys.stderr)
            finally:
                self._leave()

    def _leave(self) -> None:
        """The others get a moment to learn the outcome before the store goes."""
        with contextlib.suppress(DistNetworkError):
            self._store.add("present", -1)
            for _ in pauses(2 + self._job.poll_seconds if self._is_first else 0):
                if self._store.add("present", 0) == 0:
                    break

    def _meet(self, store: Store) -> tuple[int, list[int]]:
        """This host's number, and the number of ranks on each host that takes part."""
        job, number = self._job, self._job.host_number
        if number is None:
            number = 0 if self._is_first else store.add("arrivals", 1)
        elif store.add(f"claims/{number}", 1) > 1:
            raise ValueError(f"two hosts were given --node-rank {number}")
        store.set(f"ranks/{number}", str(job.ranks_here))
        if not self._is_first:
            return number, json.loads(store.get("plan"))
        counts: list[int] = []
        for host in range(job.most_hosts):
            if host in (0, job.fewest_hosts):
                deadline = time.monotonic() + (job.last_call_seconds if host else job.join_seconds)
            try:
                store.wait([f"ranks/{host}"], timedelta(0, max(deadline - time.monotonic(), 1e-3)))
            except DistStoreError:
                if host >= job.fewest_hosts:
                    break
                raise DistStoreError(
                    f"node {host} did not join in {job.join_seconds:g} s"
                ) from None
            counts.append(int(store.get(f"ranks/{host}")))
        store.set("plan", json.dumps(counts))
        return number, counts

    def _attempt(self, attempt: int, folder: str) -> str | None:
        """What went wrong, if anything."""
        job, store = self._job, PrefixStore(f"attempt {attempt}", self._store)
        host, counts = self._meet(store)
        workers: list[Worker] = []
        stopping_signal = signal.SIGTERM
        try:
            if host < len(counts):  # One that came too late waits for a restart.
                bequeath(store, "failures", f"node {host} has gone\n")
                for local in range(job.ranks_here):
                    workers.append(self._start(attempt, host, counts, local, folder))
            return self._outcome(store, workers, len(counts))
        except SignalException as request:
            stopping_signal = request.sigval
            with contextlib.suppress(DistNetworkError):
                store.append("failures", f"the launcher of node {host} {request}\n")
            raise
        finally:
            _workers.stop(workers, stopping_signal, job.shutdown_seconds)

    def _outcome(self, store: Store, workers: list[Worker], hosts: int) -> str | None:
        is_running = bool(workers)
        while True:
            # In this order, because a host that goes when all are done leaves a failure behind.
            has_failed = store.check(["failures"])
            if store.add("hosts done", 0) == hosts:
                return None
            if has_failed:
                return store.get("failures").decode().partition("\n")[0]
            have_ended = all([worker.status() for worker in workers])
            if failures := [failure for worker in workers if (failure := worker.failure())]:
                store.append("failures", " ".join("; ".join(failures).splitlines()) + "\n")
            elif is_running and have_ended:
                is_running = False
                store.add("hosts done", 1)
            else:
                time.sleep(self._job.poll_seconds)

    def _start(self, attempt: int, host: int, counts: list[int], local: int, folder: str) -> Worker:
        job, cores = self._job, _workers.cpus_by_core()
        units = cores if len(cores) >= job.ranks_here else [[c] for core in cores for c in core]
        share = len(units) // job.ranks_here
        cpus = [cpu for unit in units[local * share : (local + 1) * share] for cpu in unit]
        # A number of threads that the user chose may need more cores than a share has.
        is_chosen = "OMP_NUM_THREADS" in os.environ or "RUSHLIGHT_NUM_THREADS" in os.environ
        threads = max(min(rushlight.get_num_threads() // job.ranks_here, len(cpus)), 1)
        settings = rank_variables(counts, host, local, self._tcp.host, self._tcp.port, job.name)
        settings |= {
            "ROLE_NAME": job.role,
            "TORCHELASTIC_RESTART_COUNT": str(attempt),
            "TORCHELASTIC_MAX_RESTARTS": str(job.restarts),
            **({} if is_chosen else {"OMP_NUM_THREADS": str(threads)}),
        }
        # The ranks answer MPI themselves, also where mpiexec or srun started this launcher.
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PMI_", "PMIX_"))}
        place = os.path.join(folder, f"attempt_{attempt}", str(local))
        output = Output(place, job.logged[local], job.shown[local], f"[{job.role}{local}]:")
        command = list(job.command)
        if job.local_rank_at is not None:
            command.insert(job.local_rank_at, f"--local-rank={local}")
        return Worker(command, variables | settings, [] if is_chosen else cpus, output)
