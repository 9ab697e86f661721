"""The execution trace: every call with its parent, schema, inputs and outputs, as JSON."""

from __future__ import annotations

import atexit
import os
from typing import Any, Self

from rushlight._C import _observers


class ExecutionTraceObserver:
    """Writes between `start` and `stop`. The file appears when the callback is unregistered."""

    def __init__(self) -> None:
        self.output_file_path = ""
        self.is_running = False
        self._switch: Any = None
        self._process = os.getpid()

    @property
    def is_registered(self) -> bool:
        return self._switch is not None

    def register_callback(self, output_file_path: str | os.PathLike[str]) -> Self:
        if self.is_registered:
            raise RuntimeError(f"this observer is writing to {self.output_file_path} already")
        self._switch = _observers.execution_trace(os.path.abspath(output_file_path))
        self.output_file_path = os.fspath(output_file_path)
        self._process = os.getpid()
        atexit.register(self.unregister_callback)
        return self

    def unregister_callback(self) -> None:
        switch, self._switch, self.is_running = self._switch, None, False
        atexit.unregister(self.unregister_callback)
        # The child of a fork leaves its parent's file alone.
        if switch and self._process == os.getpid():
            switch.finish()

    cleanup = unregister_callback

    def _set_running(self, running: bool) -> None:
        if not self.is_registered:
            raise RuntimeError("the execution trace has no file: register one first")
        if self._process == os.getpid():
            self._switch.set(running)
            self.is_running = running

    def start(self) -> None:
        self._set_running(True)

    def stop(self) -> None:
        self._set_running(False)

    def get_output_file_path(self) -> str | None:
        return self.output_file_path or None
