"""Runs a function on each replica of the device, in a process of its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.distributed import TCPStore
from rushlight.distributed._rendezvous import number_from_environment, rank_variables
from rushlight.distributed._tcp_store import LOOPBACK
from rushlight.multiprocessing.spawn import ProcessContext, start_processes
from rushlight.xla import runtime

__all__ = ["spawn"]


def _run_replica(index: int, count: int, port: int, fn: Callable[..., Any], *args: Any) -> None:
    os.environ.update(rank_variables([count], 0, index, LOOPBACK, port, "spawn"))
    fn(index, *args)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in `nprocs` processes, or in CPU_NUM_DEVICES of them, or in one.

    A single replica runs in this process. So does one that a launcher has already given a rank.
    """
    count = number_from_environment("CPU_NUM_DEVICES") if nprocs is None else nprocs
    if count is not None and count < 1:
        raise ValueError(f"there must be at least one replica, but got {count}")
    if count in (None, 1) or runtime.world_size() > 1:
        fn(runtime.local_ordinal(), *args)
        return None
    store = TCPStore(LOOPBACK, 0, is_master=True)
    arguments = count, store.port, fn, *args
    running = start_processes(_run_replica, arguments, count or 1, join, daemon, start_method)
    if running is not None:
        vars(running)["store"] = store  # It serves for as long as it is held.
    return running
