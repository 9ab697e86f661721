"""Events and their averages as the objects of `torch.autograd.profiler`. Times are microseconds."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from rushlight.profiler._config import DeviceType
from rushlight.profiler._table import format_table, format_time
from rushlight.profiler._trace import (
    SCOPES,
    Allocation,
    Row,
    Scope,
    Totals,
    _ProfilerResult,
    memory_row,
)

_SUMMED = (
    "count",
    "cpu_time_total",
    "self_cpu_time_total",
    "cpu_memory_usage",
    "self_cpu_memory_usage",
    "flops",
)


class Interval:
    def __init__(self, start: float, end: float) -> None:
        self.start = start
        self.end = end

    def elapsed_us(self) -> float:
        return self.end - self.start


class _Measured:
    """What an event and an average share. Figures of devices other than the CPU are zero."""

    key = overload_name = ""
    count = flops = cpu_memory_usage = self_cpu_memory_usage = scope = 0
    cpu_time_total = self_cpu_time_total = 0.0
    device_time = device_time_total = self_device_time_total = 0.0
    cuda_time = cuda_time_total = self_cuda_time_total = 0.0
    device_memory_usage = self_device_memory_usage = 0
    cuda_memory_usage = self_cuda_memory_usage = 0
    device_type = DeviceType.CPU
    use_device = None
    node_id = -1
    is_async = is_remote = is_legacy = is_user_annotation = False
    input_shapes: Any = ""
    stack: Sequence[str] = ()
    module = ""

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count if self.count else 0.0

    cpu_time_str = property(lambda self: format_time(self.cpu_time))
    cpu_time_total_str = property(lambda self: format_time(self.cpu_time_total))
    self_cpu_time_total_str = property(lambda self: format_time(self.self_cpu_time_total))

    def _describe(self, row: Row) -> None:
        # All steps are summed under one name.
        self.key = "ProfilerStep*" if row.name.startswith("ProfilerStep#") else row.name
        self.overload_name = row.overload
        self.scope = SCOPES[row.scope].value
        self.is_user_annotation = row.scope is Scope.User

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.key} count={self.count} cpu_time={self.cpu_time_str} "
            f"self_cpu_time_total={self.self_cpu_time_total_str} input_shapes={self.input_shapes}>"
        )


class FunctionEvent(_Measured):
    """One call. In backward, `forward` is the event of the call being differentiated."""

    count = 1
    kernels = ()

    def __init__(self, result: _ProfilerResult, row: Row) -> None:
        self._describe(row)
        self.id = row.position + 1
        self.name = self.key
        self.trace_name = row.name
        self.time_range = Interval(row.start / 1000, (row.start + row.duration) / 1000)
        self.cpu_time_total = row.duration / 1000
        self.self_cpu_time_total = row.self_time / 1000
        self.cpu_memory_usage = row.memory
        self.self_cpu_memory_usage = row.self_memory
        self.thread = row.thread
        self.fwd_thread = row.forward_thread
        self.sequence_nr = row.sequence
        self.is_async = row.is_async
        self.flops = result.flops(row.flops)
        self.module = result.module_of(row)
        is_call = row.position >= 0
        inputs = result.inputs(row.position) if is_call else []
        self.input_shapes = [each.shape for each in inputs]
        self.input_dtypes = [each.type for each in inputs]
        self.concrete_inputs = [each.value for each in inputs]
        self.stack = result.stack(row.position) if is_call else []
        self.metrics = result.counts(row.position) if is_call and result.metrics else {}
        self.cpu_parent: FunctionEvent | None = None
        self.cpu_children: list[FunctionEvent] = []
        self.forward: FunctionEvent | None = None


class FunctionEventAvg(_Measured):
    """The totals of a group of events."""

    def add(self, other: _Measured) -> Self:
        if not self.count:
            for name in ("key", "overload_name", "scope", "is_user_annotation"):
                setattr(self, name, getattr(other, name))
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    __iadd__ = add


class EventList(list[Any]):
    def __init__(self, events: Iterable[Any] = (), results: Sequence[_ProfilerResult] = ()) -> None:
        super().__init__(events)
        self._results = results

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg()
        for event in self:
            total += event
        total.key = "Total"
        return total

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        groups: dict[Hashable, FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else ""
            stack = event.stack[:group_by_stack_n]
            overload = event.overload_name if group_by_overload_name else ""
            module = event.module if group_by_module else ""
            key = event.key, str(shapes), tuple(stack), overload, module
            group = groups.setdefault(key, FunctionEventAvg()).add(event)
            group.input_shapes, group.stack = shapes, list(stack)
            group.overload_name, group.module = overload, module
        averages = EventList(groups.values(), self._results)
        averages._shows_overloads = group_by_overload_name
        return averages

    _shows_overloads = False

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        rows = [*self]
        if top_level_events_only:
            rows = [row for row in rows if getattr(row, "cpu_parent", None) is None]
        if sort_by:
            rows.sort(key=lambda row: getattr(row, sort_by), reverse=True)
        return format_table(
            rows if row_limit < 0 else rows[:row_limit],
            total=self.self_cpu_time_total,
            widths=(max_name_column_width, max_shapes_column_width, max_src_column_width),
            header=header,
            time_unit=time_unit,
            memory=any(result.config.profile_memory for result in self._results),
            overloads=self._shows_overloads,
            dropped=sum(result.dropped for result in self._results),
        )

    def _last_result(self) -> _ProfilerResult:
        if not self._results:
            raise RuntimeError("these events do not come from a profile, so there is no trace")
        return self._results[-1]

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self._last_result().save(path)

    def supported_export_stacks_metrics(self) -> list[str]:
        return ["self_cpu_time_total"]

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        if metric not in self.supported_export_stacks_metrics():
            raise ValueError(f"the metric must be 'self_cpu_time_total', but got {metric!r}")
        if not self._last_result().config.with_stack:
            raise AssertionError("exporting stacks needs a profile made with with_stack=True")
        self._last_result().trace.save_stacks(os.fspath(path))


def events_of(results: Sequence[_ProfilerResult]) -> EventList:
    listed = EventList((), results)
    for result in results:
        rows = [row for row in result.rows() if row.scope is not Scope.Module]
        events = {row.position: FunctionEvent(result, row) for row in rows}
        for row in rows:
            event = events[row.position]
            event.forward = events.get(row.forward)
            if parent := events.get(row.parent):
                event.cpu_parent = parent
                parent.cpu_children.append(event)
        listed += events.values()
        unowned = (block for block in result.allocations() if block.owner < 0)
        listed += (FunctionEvent(result, memory_row(block)) for block in unowned)
    return listed


def _average_of(result: _ProfilerResult, totals: Totals, stack_depth: int) -> FunctionEventAvg:
    example = result.row(totals.example)
    average = FunctionEventAvg()
    average._describe(example)
    average.count = totals.calls
    average.cpu_time_total = totals.time / 1000
    average.self_cpu_time_total = totals.self_time / 1000
    average.cpu_memory_usage = totals.memory
    average.self_cpu_memory_usage = totals.self_memory
    average.flops = result.flops(totals.flops)
    average.input_shapes = [each.shape for each in result.inputs(totals.example)]
    average.stack = result.stack(totals.example, stack_depth)
    average.module = result.module_of(example)
    return average


def averages_of(
    results: Sequence[_ProfilerResult], shapes: bool, depth: int, overloads: bool, modules: bool
) -> EventList:
    """What `events_of(results).key_averages(...)` gives, but summed in C++."""
    parts = EventList((), results)
    for result in results:
        groups = result.totals(
            by_shapes=bool(shapes),
            by_overload=bool(overloads),
            by_module=bool(modules),
            stack_depth=depth,
        )
        parts += (_average_of(result, totals, depth) for totals in groups)
        count, size = result.trace.unowned_memory()
        if count:
            parts.append(FunctionEvent(result, memory_row(Allocation(0, size, 0, -1))))
            parts[-1].count = count
    return parts.key_averages(shapes, depth, overloads, group_by_module=modules)
