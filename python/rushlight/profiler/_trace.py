"""A finished recording. It stays in C++, and events become objects only when asked for."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from rushlight._C import _io, _observers
from rushlight.profiler._config import DeviceType, ProfilerConfig, RecordScope

Scope = _observers.Scope
MODULE_PREFIX = "nn.Module: "
SCOPES = {
    Scope.Function: RecordScope.FUNCTION,
    Scope.BackwardTask: RecordScope.FUNCTION,
    Scope.Backward: RecordScope.BACKWARD_FUNCTION,
    Scope.User: RecordScope.USER_SCOPE,
    Scope.Module: RecordScope.USER_SCOPE,
}


def scope_mask(scopes: Iterable[RecordScope]) -> int:
    wanted = set(scopes) or set(RecordScope)
    return sum(1 << ours.value for ours, theirs in SCOPES.items() if theirs in wanted)


class Row(NamedTuple):
    """One event. Times are in nanoseconds; `parent`, `module` and `forward` are positions or -1."""

    position: int
    name: str
    overload: str
    scope: Any
    start: int
    duration: int
    self_time: int
    thread: int
    end_thread: int
    forward_thread: int
    sequence: int
    parent: int
    module: int
    forward: int
    is_async: bool
    memory: int
    self_memory: int
    flops: float


class Input(NamedTuple):
    shape: list[int]
    type: str
    value: Any
    contiguous: bool


class Allocation(NamedTuple):
    time: int
    bytes: int
    thread: int
    owner: int


class Totals(NamedTuple):
    """A group of events, of which `example` is the position of the first."""

    example: int
    calls: int
    time: int
    self_time: int
    memory: int
    self_memory: int
    flops: float
    all_flops: float
    bytes_read: float
    bytes_written: float


class _ProfilerResult:
    def __init__(self, trace: Any, config: ProfilerConfig, metadata: dict[str, str]) -> None:
        self.trace = trace
        self.config = config
        self.metadata = metadata
        self.dropped: int = trace.dropped
        self.metrics: dict[str, int] = dict(zip(trace.metrics, trace.metric_totals, strict=True))

    def row(self, position: int) -> Row:
        return Row._make(self.trace.event(position))

    def rows(self) -> list[Row]:
        """In order of time, modules included."""
        return sorted(map(self.row, range(len(self.trace))), key=lambda row: row.start)

    def inputs(self, position: int) -> list[Input]:
        return [*map(Input._make, self.trace.inputs(position))]

    def stack(self, position: int, depth: int = sys.maxsize) -> list[str]:
        return self.trace.stack(position, depth)

    def counts(self, position: int) -> dict[str, int]:
        return dict(zip(self.metrics, self.trace.counts(position), strict=False))

    def module_of(self, row: Row) -> str:
        return "" if row.module < 0 else self.row(row.module).name.removeprefix(MODULE_PREFIX)

    def flops(self, counted: float) -> int:
        return int(counted) if self.config.with_flops else 0

    def allocations(self) -> list[Allocation]:
        return [*map(Allocation._make, self.trace.allocations())]

    def totals(self, **grouping: int) -> list[Totals]:
        return [*map(Totals._make, self.trace.totals(**grouping))]

    def trace_start_ns(self) -> int:
        return self.trace.origin

    def trace_start_us(self) -> int:
        return self.trace.origin // 1000

    def events(self) -> list[_KinetoEvent]:
        events = [_KinetoEvent(self, row) for row in self.rows()]
        events += (_MemoryEvent(self, allocation) for allocation in self.allocations())
        return sorted(events, key=_KinetoEvent.start_ns)

    def experimental_event_tree(self) -> list[_ProfilerEvent]:
        """The events that have no parent."""
        nodes: dict[int, _ProfilerEvent] = {}
        for row in self.rows():
            if row.scope is not Scope.Module:
                nodes[row.position] = _ProfilerEvent(self, row, nodes.get(row.parent))
        return [node for node in nodes.values() if node.parent is None]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, compressed if the name ends in .gz."""
        target, metadata = os.fsencode(path), [*self.metadata.items()]
        if not target.endswith(b".gz"):
            return self.trace.save_chrome_trace(target, metadata)
        import gzip
        import io

        with gzip.open(packed := io.BytesIO(), "wb", 6) as file:
            self.trace.save_chrome_trace(file, metadata)
        _io.write_parts(target, [packed.getvalue()])


class _ProfilerEvent:
    """A node of the event tree."""

    parent: _ProfilerEvent | None = None
    name = property(lambda self: self._row.name)
    id = correlation_id = property(lambda self: self._row.position + 1)
    children = property(lambda self: self._children)
    start_tid = property(lambda self: self._row.thread)
    duration_time_ns = property(lambda self: self._row.duration)

    def __init__(self, result: _ProfilerResult, row: Row, parent: _ProfilerEvent | None) -> None:
        self._row = row
        self._children: list[_ProfilerEvent] = []
        self.start_time_ns = result.trace_start_ns() + row.start
        self.end_time_ns = self.start_time_ns + row.duration
        self.parent = parent
        if parent:
            parent._children.append(self)


def _field(name: str) -> Any:
    return lambda self: getattr(self._row, name)


def _always(value: object) -> Any:
    return lambda self: value


class _KinetoEvent:
    """One event, read through methods."""

    def __init__(self, result: _ProfilerResult, row: Row) -> None:
        self._result = result
        self._row = row

    name = _field("name")
    overload_name = _field("overload")
    start_thread_id = device_resource_id = _field("thread")
    end_thread_id = _field("end_thread")
    fwd_thread_id = _field("forward_thread")
    sequence_nr = _field("sequence")
    duration_ns = _field("duration")
    is_async = _field("is_async")
    # All events run on the CPU, so none is device work that another has asked for.
    device_type = _always(DeviceType.CPU)
    device_index = cuda_elapsed_us = _always(-1)
    linked_correlation_id = _always(0)

    def start_ns(self) -> int:
        return self._result.trace_start_ns() + self._row.start

    def end_ns(self) -> int:
        return self.start_ns() + self._row.duration

    def start_us(self) -> int:
        return self.start_ns() // 1000

    def duration_us(self) -> int:
        return self._row.duration // 1000

    def correlation_id(self) -> int:
        return self._row.position + 1

    def scope(self) -> int:
        return SCOPES[self._row.scope].value

    def is_user_annotation(self) -> bool:
        return self._row.scope is Scope.User

    def is_python_function(self) -> bool:
        return self._row.scope is Scope.Module

    def flops(self) -> int:
        return self._result.flops(self._row.flops)

    def nbytes(self) -> int:
        return 0

    def _inputs(self) -> list[Input]:
        return self._result.inputs(self._row.position)

    def shapes(self) -> list[list[int]]:
        return [each.shape for each in self._inputs()]

    def dtypes(self) -> list[str]:
        return [each.type for each in self._inputs()]

    def concrete_inputs(self) -> list[Any]:
        return [each.value for each in self._inputs()]

    def stack(self) -> list[str]:
        return self._result.stack(self._row.position)


def memory_row(block: Allocation) -> Row:
    """An allocation in the form of an event, which has no position."""
    when = block.time, 0, 0
    where = block.thread, block.thread, 0, -1, block.owner, -1, -1
    return Row(
        -1, "[memory]", "", Scope.Function, *when, *where, False, block.bytes, block.bytes, 0
    )


class _MemoryEvent(_KinetoEvent):
    def __init__(self, result: _ProfilerResult, block: Allocation) -> None:
        super().__init__(result, memory_row(block))

    def nbytes(self) -> int:
        return self._row.memory

    def _inputs(self) -> list[Input]:
        return []

    def stack(self) -> list[str]:
        return []
