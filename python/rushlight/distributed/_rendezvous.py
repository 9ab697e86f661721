"""Who this process is and where the others are, from a URL and the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlparse

from rushlight.distributed._stores import FileStore, HashStore, PrefixStore, Store
from rushlight.distributed._tcp_store import LOOPBACK, TCPStore

__all__ = ["register_rendezvous_handler", "rendezvous"]

DEFAULT_PORT = 29500
# Programs often overwrite MASTER_PORT, and then rank 0 must serve a store on the new one.
_LAUNCHER_PORT = "_RUSHLIGHT_LAUNCHER_PORT"
Meeting = tuple[Store, int, int]
_handlers: dict[str, Callable[..., Iterator[Meeting]]] = {}


def number_from_environment(*names: str) -> int | None:
    """That of the first variable that is set."""
    for name in names:
        if text := os.environ.get(name):
            if not text.removeprefix("-").isdecimal():
                raise ValueError(f"the variable {name} must be a whole number, but is {text!r}")
            return int(text)
    return None


def check_place(rank: int, size: int) -> None:
    if not isinstance(rank, int) or not isinstance(size, int) or not 0 <= rank < size:
        raise ValueError(f"there is no rank {rank!r} in a world of size {size!r}")


def place(rank: int = -1, size: int = -1) -> tuple[int, int]:
    """Fills in what is -1 from the variables of a launcher, mpiexec or Slurm."""
    known = []
    for given, names in (
        (rank, ("RANK", "PMI_RANK", "SLURM_PROCID")),
        (size, ("WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
    ):
        if (value := number_from_environment(*names) if given == -1 else given) is None:
            raise ValueError(
                f"the variable {names[0]} is not set: start the program with `rushlight launch`, "
                "mpiexec or srun, or pass rank and world_size"
            )
        known.append(value)
    check_place(*known)
    return known[0], known[1]


def first_slurm_host(hosts: str) -> str:
    """ "gpu[07-09,12]-ib,cpu3" gives "gpu07-ib"."""
    return re.sub(r"\[(\w+)[^]]*]", r"\1", hosts).partition(",")[0]


def master_address() -> tuple[str, int]:
    host, port = os.environ.get("MASTER_ADDR"), number_from_environment("MASTER_PORT")
    hosts = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
    if not host and hosts and hosts != first_slurm_host(hosts):
        host = first_slurm_host(hosts)
    if port is None and (job := number_from_environment("SLURM_JOB_ID")) is not None:
        # Jobs and their steps may share a host. These ports are below those that Linux hands out.
        port = 20000 + (job * 16 + (number_from_environment("SLURM_STEP_ID") or 0)) % 12000
    return host or LOOPBACK, DEFAULT_PORT if port is None else port


def rank_variables(
    counts: list[int], host: int, local: int, address: str, port: int, job: str
) -> dict[str, str]:
    """What a launcher that serves the store tells a rank. `counts` are the ranks on each host."""
    rank, size = sum(counts[:host]) + local, sum(counts)
    variables = {
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": counts[host],
        "GROUP_RANK": host,
        "GROUP_WORLD_SIZE": len(counts),
        "ROLE_RANK": rank,
        "ROLE_WORLD_SIZE": size,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "TORCHELASTIC_RUN_ID": job,
        "TORCHELASTIC_USE_AGENT_STORE": True,
        _LAUNCHER_PORT: port,
    }
    return {name: str(value) for name, value in variables.items()}


def _tcp_store(host: str, port: int, rank: int, timeout: timedelta) -> Store:
    if port == number_from_environment(_LAUNCHER_PORT):
        job = [os.environ.get(f"TORCHELASTIC_{name}") for name in ("RUN_ID", "RESTART_COUNT")]
        return PrefixStore("workers/{}/{}".format(*job), TCPStore(host, port, timeout=timeout))
    return TCPStore(host, port, is_master=rank == 0, timeout=timeout, multi_tenant=True)


def register_rendezvous_handler(scheme: str, handler: Callable[..., Iterator[Meeting]]) -> None:
    if scheme in ("env", "tcp", "file", "xla", *_handlers):
        raise RuntimeError(f"{scheme}:// already has a handler")
    _handlers[scheme] = handler


def rendezvous(url: str, rank: int = -1, world_size: int = -1, **kwargs: Any) -> Iterator[Meeting]:
    """Yields the store that a URL stands for, this process's rank and the world's size."""
    parts = urlparse(url)
    query = dict(parse_qsl(parts.query))
    if parts.scheme in _handlers:
        given = {"rank": rank, "world_size": world_size}
        added = [f"{name}={value}" for name, value in given.items() if value != -1]
        url = "&".join([url if parts.query else url + "?", *added]).replace("?&", "?")
        return _handlers[parts.scheme](url.removesuffix("?"), **kwargs)
    if parts.scheme not in ("env", "tcp", "file", "xla"):
        raise RuntimeError(f"ranks meet by env://, tcp:// or file://, but got {url!r}")
    if parts.scheme == "xla" and world_size == -1 and "WORLD_SIZE" not in os.environ:
        rank, world_size = 0, 1  # As the device counts its replicas.
    rank, size = place(int(query.get("rank", rank)), int(query.get("world_size", world_size)))
    timeout = kwargs.get("timeout", timedelta(minutes=30))
    store: Store
    if parts.scheme == "file":
        if not parts.path:
            raise ValueError(f"{url!r} lacks a path, as in file:///shared/meeting")
        store = FileStore(unquote(parts.path), size)
    elif parts.scheme == "tcp":
        if not parts.hostname or parts.port is None:
            raise ValueError(f"{url!r} lacks a host or a port, as in tcp://127.0.0.1:29500")
        store = _tcp_store(parts.hostname, parts.port, rank, timeout)
    else:
        store = HashStore() if size == 1 else _tcp_store(*master_address(), rank, timeout)
    store.set_timeout(timeout)
    return iter([(store, rank, size)])
