"""The most arithmetic and memory traffic that this machine delivers, as measured."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import rushlight
from rushlight._C import _observers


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
    side, length = 768, 1 << 23
    square = rushlight.ones(side, side, dtype=rushlight.float32, device="cpu")
    source = square.new_ones(length)
    target = square.new_ones(length)
    return Roofline(
        2 * side**3 / _best_time(lambda: square @ square),
        3 * 4 * length / _best_time(lambda: target.add_(source)),
    )


def measure_roofline() -> Roofline:
    """From a float32 product, and from adding tensors of 32 MiB."""
    # A new thread is free of the caller's autocast and modes, and can hide from observers.
    measured: list[Roofline] = []
    worker = threading.Thread(target=lambda: measured.append(_measure(rushlight.get_num_threads())))
    worker.start()
    worker.join()
    if not measured:
        raise RuntimeError("could not measure this machine's limits")
    return measured[0]
