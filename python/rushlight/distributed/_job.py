"""Brings the processes of a job together, and starts MPI in each: once, until it exits."""

from __future__ import annotations

import ipaddress
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import rushlight
from rushlight import _C
from rushlight.distributed import _mpi
from rushlight.distributed._errors import DistBackendError, DistNetworkError, DistStoreError
from rushlight.distributed._groups import ProcessGroup
from rushlight.distributed._objects import gathered_bytes
from rushlight.distributed._pmi import ProcessManager
from rushlight.distributed._rendezvous import number_from_environment
from rushlight.distributed._store_server import Server
from rushlight.distributed._stores import FileStore, PrefixStore, Store, pauses, seconds_in
from rushlight.distributed._tcp_store import LOOPBACK, TCPStore
from rushlight.distributed._watch import Watch

Card = dict[str, Any]


class _Job:
    name: str | None = None
    store: Store | None = None
    # These stay until exit, since a rank may come for the next world before this one is ready.
    places: set[Server | FileStore] = set()


def _tcp_store_under(store: Store | None) -> TCPStore | None:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store if isinstance(store, TCPStore) else None


def _card(size: int, store: Store | None) -> Card:
    """What a rank says of itself."""
    tcp = _tcp_store_under(store)
    return {
        "size": size,
        "host": _mpi.host_identity(),
        "cpus": hash(frozenset(os.sched_getaffinity(0))),
        "serves": bool(tcp and tcp._server),
        "job": _Job.name,
        "process": _C._distributed.rank(),
    }


def _share_cores(cards: list[Card], rank: int) -> None:
    """Ranks that would each take all of the same cores take a part."""
    own, threads = cards[rank], rushlight.get_num_threads()
    is_chosen = "OMP_NUM_THREADS" in os.environ or "RUSHLIGHT_NUM_THREADS" in os.environ
    sharers = sum((card["host"], card["cpus"]) == (own["host"], own["cpus"]) for card in cards)
    if not is_chosen:
        rushlight.set_num_threads(min(threads, max(len(os.sched_getaffinity(0)) // sharers, 1)))


def _new_server(cards: list[Card], timeout: timedelta) -> tuple[TCPStore | None, Card]:
    """With what the other ranks must be told: its "address", or an "error"."""
    is_one_host = len({card["host"] for card in cards}) == 1
    host = LOOPBACK if is_one_host else os.environ.get("MASTER_ADDR") or socket.gethostname()
    try:
        server = TCPStore(host, 0, is_master=True, timeout=timeout)
    except DistNetworkError as error:
        return None, {"error": f"rank 0 {error}; set MASTER_ADDR to an address of its host"}
    if not is_one_host and ipaddress.ip_address(server._local_address()).is_loopback:
        return None, {
            "error": f"the ranks are on several hosts, but on that of rank 0 {host} is a loopback "
            "address: set MASTER_ADDR to one that the others can reach"
        }
    return server, {"address": [server.host, server.port]}


def _absence(store: Store, prefix: str, size: int, timeout: timedelta) -> str:
    late = [str(rank) for rank in range(size) if store.add(f"{prefix}/here/{rank}", 0) == 0]
    who = f"rank{'s' * (len(late) > 1)} {', '.join(late[:16] or ['0'])}"
    return f"{who} did not join within {seconds_in(timeout):.3g} s"


def _disagreement(rank: int, card: Card, size: int) -> str | None:
    if card["size"] != size:
        return f"rank 0 has a world of size {size}, but rank {rank} one of {card['size']}"
    if card["job"] != _Job.name:
        return (
            f"ranks 0 and {rank} did not start MPI together, and a process can start it only once: "
            "a later world must consist of processes of the first"
        )
    return None


def _make_plan(
    store: Store, prefix: str, size: int, timeout: timedelta
) -> tuple[Card, TCPStore | None]:
    """Rank 0's part. It serves a store for the job, unless the ranks have met on one by TCP."""
    cards = []
    for rank in range(size):
        cards.append(json.loads(store.get(f"{prefix}/card/{rank}")))
        if error := _disagreement(rank, cards[-1], size):
            return {"error": error}, None
    plan: Card = {"cards": cards, "name": _Job.name or f"rushlight_{os.urandom(8).hex()}"}
    if _Job.name or _tcp_store_under(store):
        return plan, None
    server, news = _new_server(cards, timeout)
    cards[0]["serves"] = True
    return plan | news, server


def _start_mpi(
    store: Store, cards: list[Card], rank: int, name: str, watch: Watch, timeout: timedelta
) -> None:
    """Other threads start MPI and answer it, so that this one can give up."""
    numbers: dict[str, int] = {}
    hosts = [numbers.setdefault(card["host"], len(numbers)) for card in cards]
    manager = ProcessManager(PrefixStore("pmi", store.clone()), name, hosts)
    ours, theirs = socket.socketpair()
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def attempt(task: Callable[[], None]) -> None:
        try:
            outcomes.put(task())  # type: ignore[func-returns-value]
        except Exception as error:
            outcomes.put(error)

    forced: dict[str, str | None] = {v: None for v in os.environ if v.startswith(("PMI_", "PMIX_"))}
    forced |= {"PMI_FD": str(theirs.detach()), "PMI_RANK": str(rank), "PMI_SIZE": str(len(cards))}
    tcp = _tcp_store_under(store)
    network = _mpi.network_settings(len(numbers) == 1, tcp._local_address() if tcp else None)
    with _mpi.environment(forced, network):
        for task in (lambda: manager.serve(ours), _mpi.start):
            threading.Thread(target=attempt, args=[task], name="mpi", daemon=True).start()
        for _ in pauses(seconds_in(timeout)):
            if not outcomes.empty() or watch.first_failure:
                break
    if outcomes.empty():
        raise DistBackendError(f"MPI did not start: {watch.first_failure or 'it timed out'}")
    if (error := outcomes.get()) is not None:
        raise DistBackendError(str(error)) from None


def _settle(cards: list[Card], rank: int, timeout: timedelta) -> None:
    """Returns once every rank has started MPI and is being watched."""
    _C._distributed.Group(list(range(len(cards))), seconds_in(timeout)).barrier().wait()
    _share_cores(cards, rank)


def meet(store: Store, rank: int, size: int, timeout: timedelta) -> list[int]:
    """Returns MPI's number for each rank. Of a user's store it needs only set, get and add."""
    if size == 1:
        return [_C._distributed.rank()]
    tcp = _tcp_store_under(store)
    if isinstance(place := tcp._server if tcp else store, Server | FileStore):
        _Job.places.add(place)
    # A store may see many meetings. Only at the first can the sizes be compared.
    series = size if _Job.name else 0
    prefix = f"meeting {series}.{store.add(f'meetings/{series}/{rank}', 1)}"
    store.set(f"{prefix}/card/{rank}", json.dumps(_card(size, store)))
    store.add(f"{prefix}/here/{rank}", 1)
    server, usual_timeout = None, store.timeout
    store.set_timeout(timeout)
    try:
        if rank == 0:
            plan, server = _make_plan(store, prefix, size, timeout)
            store.set(f"{prefix}/plan", json.dumps(plan))
        plan = json.loads(store.get(f"{prefix}/plan"))
    except DistStoreError:
        plan = {"error": _absence(store, prefix, size, timeout)}
        store.set(f"{prefix}/plan", json.dumps(plan))
    finally:
        store.set_timeout(usual_timeout)
    if "error" in plan:
        if tcp and tcp._server:
            time.sleep(0.5)  # For the others to hear of it.
        raise DistStoreError(plan["error"])
    cards = plan["cards"]
    if _Job.name:
        return [card["process"] for card in cards]

    if "address" in plan:
        host, port = plan["address"]
        store = server or TCPStore(host, port, timeout=timeout)
    _Job.store = PrefixStore(plan["name"], store.clone())
    _Job.store.set_timeout(timeout)
    holder = next((other for other, card in enumerate(cards) if card["serves"]), None)
    watch = Watch(_Job.store, rank, size, holder)
    _start_mpi(_Job.store, cards, rank, plan["name"], watch, timeout)
    _Job.name = plan["name"]
    _settle(cards, rank, timeout)
    _mpi.unlink_shared_memory()
    return list(range(size))


def has_process_manager(rank: int, size: int) -> bool:
    """Whether mpiexec or srun will answer MPI, and gave this process that place if any."""
    if "PMI_FD" not in os.environ:
        return False
    for given, name in ((rank, "RANK"), (size, "WORLD_SIZE")):
        wanted = number_from_environment(name) if given == -1 else given
        if wanted not in (None, number_from_environment("PMI_" + name.removeprefix("WORLD_"))):
            return False
    return True


def meet_through_mpi(timeout: timedelta) -> tuple[Store, int, int]:
    """Under mpiexec or srun MPI starts first, and carries the address of a store."""
    native = _C._distributed
    if _Job.store is None:
        local_size = number_from_environment("MPI_LOCALNRANKS")
        is_one_host = local_size == number_from_environment("PMI_SIZE")
        is_one_host |= number_from_environment("SLURM_STEP_NUM_NODES", "SLURM_NNODES") == 1
        with _mpi.environment({}, _mpi.network_settings(is_one_host)):
            _mpi.start()
        rank, ranks = native.rank(), list(range(native.size()))
        group = ProcessGroup(ranks, ranks, rank, timeout)

        def gathered(value: object) -> list[Any]:
            return [json.loads(each) for each in gathered_bytes(json.dumps(value).encode(), group)]

        cards = gathered(_card(len(ranks), None))
        _mpi.unlink_shared_memory()
        server, news = _new_server(cards, timeout) if rank == 0 else (None, {})
        if "error" in (news := gathered(news)[0]):
            raise DistStoreError(news["error"])
        host, port = news["address"]
        _Job.store = server or TCPStore(host, port, timeout=timeout)
        _Job.name = f"{host}:{port}"
        Watch(PrefixStore("job", _Job.store), rank, len(ranks), 0).finishes_mpi = True
        _settle(cards, rank, timeout)
    return _Job.store, native.rank(), native.size()
