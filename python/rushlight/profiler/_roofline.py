"""The most arithmetic and memory traffic that this machine delivers, as measured."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import rushlight
from rushlight._C import _observers, _spin_multipliers


class Roofline(NamedTuple):
    """Both are per nanosecond, which is to say GFLOP/s and GB/s."""

    flops: float
    bytes: float

    def least_time(self, flops: float, traffic: float) -> float:
        return max(flops / self.flops, traffic / self.bytes)


def _best_time(work: Callable[[], object]) -> int:
    times = []
    for _ in range(6):
        began = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - began)
    return min(times)


@functools.cache
def _measure(threads: int) -> Roofline:
    _observers.set_thread_observed(False)
    rounds, length = 1 << 20, 1 << 23
    source = rushlight.ones(length, dtype=rushlight.float32, device="cpu")
    target = source.clone()
    return Roofline(
        _spin_multipliers(rounds) / _best_time(lambda: _spin_multipliers(rounds)),
        3 * 4 * length / _best_time(lambda: target.add_(source)),
    )


def measure_roofline() -> Roofline:
    """From float32 multiply-adds in registers, and from adding tensors of 32 MiB."""
    # A new thread is free of the caller's autocast and modes, and can hide from observers.
    measured: list[Roofline] = []
    worker = threading.Thread(target=lambda: measured.append(_measure(rushlight.get_num_threads())))
    worker.start()
    worker.join()
    if not measured:
        raise RuntimeError("could not measure this machine's limits")
    return measured[0]
