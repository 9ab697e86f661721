"""The older door to the profiler, with no schedule."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from rushlight.profiler._config import (
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    _ExperimentalConfig,
)
from rushlight.profiler._events import EventList, FunctionEvent, FunctionEventAvg, Interval
from rushlight.profiler._ranges import record_function
from rushlight.profiler._results import Results
from rushlight.profiler._session import Session, check_activities

__all__ = [
    "EventList",
    "FunctionEvent",
    "FunctionEventAvg",
    "Interval",
    "emit_nvtx",
    "profile",
    "record_function",
]


class profile(Results):
    """Records the operators of all threads inside a `with` block."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: _ExperimentalConfig | None = None,
        acc_events: bool = False,
    ) -> None:
        super().__init__(acc_events)
        self.enabled = enabled
        if enabled and (use_cuda or use_device):
            named = {activity.name.lower(): activity for activity in ProfilerActivity}
            check_activities([named.get(use_device or "cuda", ProfilerActivity.PrivateUse1)])
        details = record_shapes, profile_memory, with_stack, with_flops, with_modules
        self._config = ProfilerConfig(ProfilerState.KINETO, *details, experimental_config)

    def __enter__(self) -> Self | None:
        if not self.enabled:
            return None
        self._session = Session(self._config)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.enabled:
            self._stop_session()

    def __str__(self) -> str:
        return self.table() if self._results else "<unfinished torch.autograd.profile>"

    function_events = property(Results.events)

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        """A row for each event; see `EventList.table`."""
        return self.events().table(*args, **kwargs)


@contextlib.contextmanager
def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> Iterator[None]:
    """Meanwhile each operator is an NVTX range, which Nsight Systems shows."""
    with contextlib.ExitStack() as cleanup:
        if enabled:
            cleanup.callback(Session(ProfilerConfig(ProfilerState.NVTX, record_shapes)).stop)
        yield


def __getattr__(name: str) -> bool:
    if name == "_is_profiler_enabled":
        return Session.running is not None
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
