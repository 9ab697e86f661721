"""Captures a profile of a running process from outside it."""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from rushlight._C import _io
from rushlight.profiler import profile, record_function
from rushlight.xla._server import Client, Message, Server

__all__ = ["ProfilerServer", "TraceMe", "scope_pusher", "start_server", "trace"]

_MAX_MILLISECONDS = 3_600_000


def _capture(duration_ms: float, delay_ms: float) -> Message:
    if not (0 < duration_ms <= _MAX_MILLISECONDS and 0 <= delay_ms <= _MAX_MILLISECONDS):
        raise ValueError(
            f"the duration must be positive, and it and the delay at most an hour, but got "
            f"{duration_ms} and {delay_ms} ms"
        )
    time.sleep(delay_ms / 1000)
    with profile(record_shapes=True) as recorded:
        time.sleep(duration_ms / 1000)
    with tempfile.TemporaryDirectory() as folder:
        recorded.export_chrome_trace(path := Path(folder, "trace.json"))
        return {"process": os.getpid()}, [path.read_bytes()]


class ProfilerServer(Server):
    """It costs nothing between captures."""

    def __init__(self, port: int, secret: str | None = None) -> None:
        super().__init__(port, {"trace": _capture}, secret)


start_server = ProfilerServer


def trace(
    address: str | int,
    logdir: str | os.PathLike[str],
    duration_ms: float = 1000,
    num_tracing_attempts: int = 3,
    timeout_s: float = 120,
    interval_s: float = 5,
    *,
    delay_ms: float = 0,
    secret: str | None = None,
) -> str:
    """Saves a Chrome trace of the server's process in `logdir`, and returns its path.

    While nothing listens there yet, it tries again after `interval_s`.
    """
    patience = max(timeout_s + (duration_ms + delay_ms) / 1000, 1)
    for attempts_left in reversed(range(max(num_tracing_attempts, 1))):
        try:
            client = Client(address, secret, patience)
            break
        except ConnectionRefusedError:
            if not attempts_left:
                raise
            time.sleep(interval_s)
    with client:
        os.makedirs(logdir, exist_ok=True)
        reply, parts = client.request("trace", duration_ms=duration_ms, delay_ms=delay_ms)
    name = f"{os.uname().nodename}_{int(reply['process'])}.{time.time_ns()}.pt.trace.json"
    _io.write_parts(os.fsencode(path := os.path.join(logdir, name)), list(parts))
    return path


class TraceMe(record_function):
    """A named scope. Keyword arguments show in its name."""

    def __init__(self, name: str, **details: Any) -> None:
        listed = ", ".join(f"{key}={value}" for key, value in details.items())
        super().__init__(f"{name} ({listed})" if listed else name)


scope_pusher = TraceMe
