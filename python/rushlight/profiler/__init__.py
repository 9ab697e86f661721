"""A profiler that is cheap enough to leave on, and says what to fix."""

from rushlight.profiler._config import (
    DeviceType,
    ProfilerAction,
    ProfilerActivity,
    _ExperimentalConfig,  # noqa: F401
    kineto_available,
    supported_activities,
)
from rushlight.profiler._execution_trace import ExecutionTraceObserver
from rushlight.profiler._ranges import record_function
from rushlight.profiler._scheduled import profile, schedule, tensorboard_trace_handler

__all__ = [
    "DeviceType",
    "ExecutionTraceObserver",
    "ProfilerAction",
    "ProfilerActivity",
    "kineto_available",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
