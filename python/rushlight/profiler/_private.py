"""PyTorch's private profiler names, which `_C._autograd` and `_C._profiler` lend from here."""

# ruff: noqa: F401
from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight._C import _observers
from rushlight.profiler import _config, _ranges, _session
from rushlight.profiler._config import (
    ActiveProfilerType,
    DeviceType,
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    RecordScope,
    _ExperimentalConfig,
    kineto_available,
)
from rushlight.profiler._execution_trace import ExecutionTraceObserver
from rushlight.profiler._legacy import ProfilerEvent, _ProfilerDisableOptions, legacy_events
from rushlight.profiler._session import Session
from rushlight.profiler._trace import _KinetoEvent, _ProfilerEvent, _ProfilerResult

_supported_activities = _config.supported_activities
_add_metadata_json = _session.add_metadata_json
_kineto_step = _session.mark_step
_disable_profiler = _session.stop_running
_record_function_with_args_enter = _ranges.open_range
_record_function_with_args_exit = _ranges.close_range
_push_range = _ranges.push_range
_pop_range = _ranges.pop_range
_enable_record_function = _observers.set_thread_observed
_set_empty_test_observer = _observers.add_counting_observer
_clear_callbacks = _observers.clear


def _RecordFunctionFast(
    name: str, input_values: Sequence[Any] = (), keyword_values: Any = None
) -> Any:
    return _ranges.record_function(name, *input_values)


def _prepare_profiler(
    config: ProfilerConfig, activities: Iterable[ProfilerActivity], scopes: Any = ()
) -> None:
    """Checks the request. The recorder needs no warming up."""
    if not isinstance(config, ProfilerConfig):
        raise TypeError(f"expected a ProfilerConfig, but got {type(config).__name__}")
    _session.check_activities(activities)


def _enable_profiler(
    config: ProfilerConfig,
    activities: Iterable[ProfilerActivity],
    scopes: Iterable[RecordScope] = (),
) -> None:
    _prepare_profiler(config, activities)
    Session(config, scopes)


def _enable_profiler_legacy(config: ProfilerConfig) -> None:
    _enable_profiler(config, [ProfilerActivity.CUDA] if config.state is ProfilerState.CUDA else [])
    _ranges.open_range("__start_profile").close()


def _disable_profiler_legacy(
    options: _ProfilerDisableOptions | None = None,
) -> list[list[ProfilerEvent]]:
    options = options or _ProfilerDisableOptions()
    _ranges.open_range("__stop_profile").close()
    if Session.running and Session.running.recording and not options.cleanupTLSState:
        result: _ProfilerResult | None = Session.running.snapshot()
    else:
        result = _session.stop_running()
    return legacy_events(result) if result and options.consolidate else []


def _profiler_enabled() -> bool:
    return Session.running is not None


def _profiler_type() -> ActiveProfilerType:
    return Session.running.kind if Session.running else ActiveProfilerType.NONE


_execution_trace = ExecutionTraceObserver()


def _add_execution_trace_observer(output_file_name: str) -> bool:
    return _execution_trace.register_callback(output_file_name).is_registered


_add_execution_graph_observer = _add_execution_trace_observer
_remove_execution_graph_observer = _remove_execution_trace_observer = _execution_trace.cleanup
_enable_execution_graph_observer = _enable_execution_trace_observer = _execution_trace.start
_disable_execution_graph_observer = _disable_execution_trace_observer = _execution_trace.stop
