"""A recording in the old form: a list of push, pop, mark and memory events for each thread."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from rushlight.profiler._trace import _always, _KinetoEvent, _ProfilerResult


class _ProfilerDisableOptions(NamedTuple):
    """Without `cleanupTLSState` the profiler keeps running; without `consolidate`, no events."""

    cleanupTLSState: bool = True
    consolidate: bool = True


def _forwarded(name: str) -> Any:
    return lambda self: getattr(self._event, name)()


class ProfilerEvent:
    def __init__(self, kind: str, time_ns: int, event: _KinetoEvent) -> None:
        self._kind = kind
        self._time_ns = time_ns
        self._event = event

    name = _forwarded("name")
    thread_id = _forwarded("start_thread_id")
    fwd_thread_id = _forwarded("fwd_thread_id")
    shapes = _forwarded("shapes")
    cpu_memory_usage = _forwarded("nbytes")
    # A push and its pop have the same handle.
    handle = correlation_id = _forwarded("correlation_id")
    sequence_nr = _forwarded("sequence_nr")
    stack = _forwarded("stack")
    scope = _forwarded("scope")
    flops = _forwarded("flops")
    is_async = _forwarded("is_async")
    device = node_id = _always(-1)
    has_cuda = is_remote = _always(False)
    cuda_memory_usage = _always(0)

    def kind(self) -> str:
        return self._kind

    def start_us(self) -> int:
        return self._time_ns // 1000

    def cpu_elapsed_us(self, later: ProfilerEvent) -> float:
        return (later._time_ns - self._time_ns) / 1000

    def cuda_elapsed_us(self, later: ProfilerEvent) -> float:
        raise RuntimeError("these events were not recorded on a CUDA device")


def legacy_events(result: _ProfilerResult) -> list[list[ProfilerEvent]]:
    threads: defaultdict[int, list[ProfilerEvent]] = defaultdict(list)
    pops: list[ProfilerEvent] = []
    for event in result.events():
        if event.name() in ("__start_profile", "__stop_profile"):
            kind = "mark"
        elif event.nbytes():
            kind = "memory_alloc"
        else:
            kind = "push"
            pops.append(ProfilerEvent("pop", event.end_ns(), event))
        threads[event.start_thread_id()].append(ProfilerEvent(kind, event.start_ns(), event))
    # The sort is stable, so of two that end together the inner one pops first.
    for pop in reversed(pops):
        threads[pop.thread_id()].append(pop)
    return [sorted(events, key=lambda event: event._time_ns) for events in threads.values()]
