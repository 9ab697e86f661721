"""PyTorch/XLA's profiler API, on `rushlight.profiler`."""

from __future__ import annotations

import os
import threading
from typing import Any

from rushlight.profiler import profile, tensorboard_trace_handler
from rushlight.xla import profiler, runtime
from rushlight.xla.core import xla_model
from rushlight.xla.profiler import ProfilerServer, TraceMe

Trace = trace_me = TraceMe

_running: list[profile] = []


class StepTrace(TraceMe):
    """A named scope that ends with the step."""

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None:
                xla_model.mark_step()
        finally:
            super().__exit__(*exception)


def start_server(
    port: int, only_on_master: bool = True, *, secret: str | None = None
) -> ProfilerServer | None:
    """With `only_on_master`, only the first process on each machine starts one."""
    is_left_out = only_on_master and runtime.local_ordinal() != 0
    return None if is_left_out else ProfilerServer(port, secret)


def trace(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: float = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: float = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
    *,
    secret: str | None = None,
) -> str:
    """Returns the trace's path. There is one level of detail, whatever the levels say."""
    patience = num_tracing_attempts, timeout_s, interval_s
    return profiler.trace(
        service_addr, logdir, duration_ms, *patience, delay_ms=delay_ms, secret=secret
    )


def trace_detached(*args: Any, **kwargs: Any) -> threading.Thread:
    thread = threading.Thread(target=trace, args=args, kwargs=kwargs)
    thread.start()
    return thread


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Profiles this process until `stop_trace`, with no server."""
    started = profile(record_shapes=True, on_trace_ready=tensorboard_trace_handler(log_dir))
    started.start()
    _running.append(started)


def stop_trace() -> None:
    if not _running:
        raise RuntimeError("cannot stop a trace: start_trace has not been called")
    _running.pop().stop()
