"""The process's one running profile."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any

from rushlight._C import _observers
from rushlight.profiler._config import (
    ActiveProfilerType,
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    RecordScope,
    supported_activities,
)
from rushlight.profiler._ranges import module_ranges, open_range
from rushlight.profiler._trace import _ProfilerResult, scope_mask


class Session:
    """Records from its construction until `stop`."""

    running: Session | None = None
    # In the child of a fork, the parent's: it records nothing here, but can still be stopped.
    inherited: Session | None = None
    lock = threading.Lock()

    def __init__(self, config: ProfilerConfig, scopes: Iterable[RecordScope] = ()) -> None:
        if config.state is ProfilerState.Disabled:
            raise ValueError("cannot start a profiler whose state is Disabled")
        self.config = config
        self.metadata = {"trace_id": json.dumps(config.trace_id)} if config.trace_id else {}
        self.steps = 0
        self.recording: Any = None
        with Session.lock, contextlib.ExitStack() as cleanup:
            if Session.running:
                raise RuntimeError("a profiler is already running: stop it before starting another")
            if config.state is ProfilerState.NVTX:
                self._emit_nvtx(cleanup)
            else:
                self._record(cleanup, scopes)
            self._cleanup = cleanup.pop_all()
            Session.running = self

    def _record(self, cleanup: contextlib.ExitStack, scopes: Iterable[RecordScope]) -> None:
        config = self.config
        if config.with_modules:
            cleanup.enter_context(module_ranges())
        self.recording = _observers.Recording(
            shapes=config.record_input_shapes or config.with_flops,
            memory=config.profile_memory,
            stacks=config.with_stack,
            capacity=config.max_events if config.ring is None else config.ring,
            ring=config.ring is not None,
            probability=config.sample,
            scopes=scope_mask(scopes),
            metrics=config.experimental_config.profiler_metrics,
            metrics_per_event=bool(config.experimental_config.profiler_measure_per_kernel),
        )

    def _emit_nvtx(self, cleanup: contextlib.ExitStack) -> None:
        if switch := _observers.nvtx(self.config.record_input_shapes):
            switch.set(True)
            cleanup.callback(switch.finish)
        else:
            warnings.warn("no ranges are emitted: libnvToolsExt was not found", stacklevel=4)

    @property
    def kind(self) -> ActiveProfilerType:
        if self.config.state in (ProfilerState.CPU, ProfilerState.CUDA):
            return ActiveProfilerType.LEGACY
        return ActiveProfilerType.KINETO if self.recording else ActiveProfilerType.NVTX

    def snapshot(self) -> _ProfilerResult:
        return _ProfilerResult(self.recording.snapshot(), self.config, dict(self.metadata))

    def stop(self) -> _ProfilerResult | None:
        """None if the events went to NVTX."""
        with Session.lock:
            if Session.running is self:
                Session.running = None
            elif Session.inherited is self:
                Session.inherited = None
            else:
                raise RuntimeError("this profiler has been stopped already")
        with self._cleanup:
            if not self.recording:
                return None
            result = _ProfilerResult(self.recording.stop(), self.config, self.metadata)
        if result.dropped and self.config.ring is None:
            warnings.warn(
                f"the profile was full and dropped {result.dropped} events: "
                f"raise max_events from {self.config.max_events}, or pass ring=",
                stacklevel=3,
            )
        return result


def _leave_parents_session() -> None:
    Session.lock = threading.Lock()
    if Session.running:
        Session.inherited, Session.running = Session.running, None
        Session.inherited._cleanup.close()


os.register_at_fork(after_in_child=_leave_parents_session)


def check_activities(activities: Iterable[ProfilerActivity]) -> None:
    for activity in activities:
        if not isinstance(activity, ProfilerActivity):
            raise TypeError(f"expected a ProfilerActivity, but got {activity!r}")
        if activity not in supported_activities():
            message = f"there is no {activity.name} device, so only the CPU is profiled"
            warnings.warn(message, stacklevel=3)


def stop_running() -> _ProfilerResult | None:
    if session := Session.running or Session.inherited:
        return session.stop()
    raise RuntimeError("cannot stop the profiler: none is running")


def checked_json(key: str, text: str) -> str:
    """`text` in its plain ASCII form, if it can stand in a trace under `key`."""
    if key in ("traceEvents", "schemaVersion", "baseTimeNanoseconds", "droppedEvents"):
        raise ValueError(f"the key {key!r} belongs to the trace itself")
    try:
        return json.dumps(json.loads(text), allow_nan=False)
    except ValueError as error:
        raise ValueError(f"the metadata for {key!r} is not JSON: {error}") from None


def add_metadata_json(key: str, value: str) -> None:
    if Session.running:
        Session.running.metadata[key] = checked_json(key, value)
    else:
        warnings.warn(f"no profiler is running, so the metadata {key!r} is lost", stacklevel=2)


def mark_step() -> None:
    if session := Session.running:
        session.steps += 1
        open_range(f"Step#{session.steps}").close()
