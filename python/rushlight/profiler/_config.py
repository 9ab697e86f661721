"""What to record: the settings and enumerations of PyTorch's profiler."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU XPU CUDA HPU MTIA PrivateUse1", start=0)
ActiveProfilerType = enum.Enum("ActiveProfilerType", "NONE LEGACY KINETO NVTX", start=0)
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)


class ProfilerState(enum.Enum):
    Disabled, CPU, CUDA, NVTX = range(4)
    KINETO, KINETO_GPU_FALLBACK = 6, 7


class DeviceType(enum.Enum):
    CPU, CUDA, MKLDNN, OPENGL, OPENCL, IDEEP, HIP, FPGA, MAIA, XLA, Vulkan, Metal = range(12)
    XPU, MPS, Meta, HPU, VE, Lazy, IPU, MTIA, PrivateUse1 = range(12, 21)
    ORT = MAIA


class RecordScope(enum.Enum):
    FUNCTION, BACKWARD_FUNCTION, TORCHSCRIPT_FUNCTION = range(3)
    USER_SCOPE = 7


# They tune CUDA or the internals of PyTorch's recorder, or ask for what is always done here.
_SETTINGS_WITHOUT_EFFECT = {
    "verbose",
    "enable_cuda_sync_events",
    "adjust_profiler_step",
    "disable_external_correlation",
    "profile_all_threads",
    "capture_overload_names",
    "expose_kineto_event_metadata",
    "custom_profiler_config",
    "adjust_timestamps",
    "trace_only",
}


class _ExperimentalConfig:
    """Performance counters, for the whole run or, `per_kernel`, for each event as well."""

    def __init__(
        self,
        profiler_metrics: Sequence[str] = (),
        profiler_measure_per_kernel: bool = False,
        *,
        performance_events: Sequence[str] = (),
        **others: Any,
    ) -> None:
        if unknown := others.keys() - _SETTINGS_WITHOUT_EFFECT:
            raise TypeError(f"_ExperimentalConfig has no setting {min(unknown)!r}")
        self.profiler_metrics = [*profiler_metrics, *performance_events]
        self.profiler_measure_per_kernel = profiler_measure_per_kernel or bool(performance_events)


class ProfilerConfig:
    """The arguments from `max_events` on are Rushlight's own; see `profile`."""

    def __init__(
        self,
        state: ProfilerState,
        record_input_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        trace_id: str = "",
        *,
        max_events: int | None = None,
        ring: int | None = None,
        sample: float = 1.0,
    ) -> None:
        if not isinstance(state, ProfilerState):
            raise TypeError(f"expected a ProfilerState, but got {state!r}")
        if ring is not None and max_events is not None:
            raise ValueError("`ring` keeps the last events and `max_events` the first: choose one")
        self.state = state
        self.record_input_shapes = bool(record_input_shapes)
        self.profile_memory = bool(profile_memory)
        self.with_stack = bool(with_stack)
        self.with_flops = bool(with_flops)
        self.with_modules = bool(with_modules)
        self.experimental_config = experimental_config or _ExperimentalConfig()
        self.trace_id = trace_id
        self.max_events = 10_000_000 if max_events is None else max_events
        self.ring = ring
        self.sample = sample


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU}


def kineto_available() -> bool:
    """Whether the KINETO state can be asked for. Rushlight's own recorder serves it."""
    return True
