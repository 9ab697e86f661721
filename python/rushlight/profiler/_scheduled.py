"""`profile`, which can record chosen steps of a long job."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

from rushlight.profiler._config import (
    ProfilerAction,
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    _ExperimentalConfig,
)
from rushlight.profiler._execution_trace import ExecutionTraceObserver
from rushlight.profiler._ranges import open_range
from rushlight.profiler._results import Results
from rushlight.profiler._session import Session, check_activities, checked_json

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps come `repeat` cycles, endless if 0, of wait, warmup and active."""
    if min(wait, warmup, repeat, skip_first) < 0 or active <= 0:
        raise AssertionError(
            "a schedule needs active steps and no negative count, but got "
            f"{wait=}, {warmup=}, {active=}, {repeat=}, {skip_first=}"
        )

    def action_at(step: int) -> ProfilerAction:
        if step < 0:
            raise AssertionError(f"steps count from 0, but got {step}")
        since = step - skip_first + (wait if skip_first_wait else 0)
        cycle, place = divmod(since, wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action_at


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """For `on_trace_ready`: saves each trace in a folder, named as TensorBoard expects."""

    def save(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{os.uname().nodename}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        finished.export_chrome_trace(os.path.join(dir_name, name))

    return save


class profile(Results):
    """Records the operators of all threads.

    Beyond PyTorch's arguments: each thread keeps its first `max_events` events, or with `ring` its
    last that many, and `sample` is the chance that a call is recorded.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        execution_trace_observer: ExecutionTraceObserver | None = None,
        acc_events: bool = False,
        use_cuda: bool | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        max_events: int | None = None,
        ring: int | None = None,
        sample: float = 1.0,
    ) -> None:
        super().__init__(acc_events)
        self.activities = set(activities or [ProfilerActivity.CPU])
        check_activities(self.activities | ({ProfilerActivity.CUDA} if use_cuda else set()))
        details = record_shapes, profile_memory, with_stack, with_flops, with_modules
        limits: dict[str, Any] = {"max_events": max_events, "ring": ring, "sample": sample}
        self._config = ProfilerConfig(ProfilerState.KINETO, *details, experimental_config, **limits)
        self.record_steps = schedule is not None
        self.schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self.on_trace_ready = on_trace_ready
        self.execution_trace_observer = execution_trace_observer
        self.custom_trace_id_callback = custom_trace_id_callback
        self.step_num = 0
        self.current_action = self.schedule(0)
        self._started = False
        self._step_range: Any = None
        self._preset_metadata: dict[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.stop()
        finally:
            if self.execution_trace_observer:
                self.execution_trace_observer.cleanup()

    @property
    def profiler(self) -> Self:
        """Where PyTorch keeps `kineto_results` and `function_events`."""
        return self

    function_events = property(Results.events)

    def start(self) -> None:
        if self._started:
            raise RuntimeError("this profiler is already running")
        self._begin_step()
        self._started = True

    def stop(self) -> None:
        if not self._started:
            raise RuntimeError("cannot stop a profiler that is not running")
        self._started = False
        self._end_step(ends_trace=True)

    def step(self) -> None:
        """Tells the schedule that the next step begins."""
        following = self.schedule(self.step_num + 1)
        saves = self.current_action is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        self.current_action = following
        if self._started:
            self._end_step(ends_trace=saves or following not in _RECORDING)
            self._begin_step()

    def _begin_step(self) -> None:
        if self.current_action not in _RECORDING:
            return
        if self._session is None:
            if self.custom_trace_id_callback:
                self._config.trace_id = self.custom_trace_id_callback()
            self._session = Session(self._config)
            self._session.metadata.update(self._preset_metadata)
            if self.execution_trace_observer and self.execution_trace_observer.is_registered:
                self.execution_trace_observer.start()
        if self.record_steps:
            self._step_range = open_range(f"ProfilerStep#{self.step_num}")

    def _end_step(self, ends_trace: bool) -> None:
        if self._step_range:
            self._step_range.close()
        if ends_trace and self._session:
            if self.execution_trace_observer and self.execution_trace_observer.is_running:
                self.execution_trace_observer.stop()
            self._stop_session()
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def toggle_collection_dynamic(
        self, enable: bool, activities: Iterable[ProfilerActivity]
    ) -> None:
        """Pauses the recording, or resumes it."""
        if self._session and ProfilerActivity.CPU in activities:
            self._session.recording.set_paused(not enable)

    def get_trace_id(self) -> str:
        return self._config.trace_id

    def add_metadata(self, key: str, value: str) -> None:
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """Adds a key to the trace that is being recorded."""
        if self._session:
            self._session.metadata[key] = checked_json(key, value)
        else:
            warnings.warn(f"nothing is being recorded, so {key!r} is lost", stacklevel=2)

    def preset_metadata_json(self, key: str, value: str) -> None:
        """Adds a key to every trace that is yet to begin."""
        self._preset_metadata[key] = checked_json(key, value)

    def export_memory_timeline(self, path: str, device: str | None = None) -> None:
        raise NotImplementedError("export_memory_timeline: export_html shows memory over time")
