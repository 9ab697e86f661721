"""fork and wait outside scripted code."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from rushlight import _C
from rushlight._C import Future
from rushlight.jit._modules import RecursiveScriptModule
from rushlight.jit._recording import Recording, current


class _Finished(Future):
    """Holds any Python value, and so has no C++ part."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def done(self) -> bool:
        return True

    def wait(self) -> Any:
        return self._result

    value = wait


class _Traced(_Finished):
    """In a trace the task has run already, and waiting only adds a node."""

    def __init__(self, recording: Recording, result: Any, value: _C.Value) -> None:
        super().__init__(result)
        self._recording, self._in_graph = recording, value

    def wait(self) -> Any:
        if current() is not self._recording:
            return super().wait()
        return self._recording.bind(
            super().wait(), self._recording.insert("aten::wait", [self._in_graph])
        )


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Starts a task. Compiled code runs in parallel; Python code runs at once, on this thread."""
    if (recording := current()) is not None:
        return _Traced(recording, *recording.add_fork(lambda: func(*args, **kwargs)))
    task = (
        func.forward if isinstance(func, RecursiveScriptModule) and not func._has_hooks() else func
    )
    if isinstance(task, MethodType) and isinstance(task.__func__, _C.ScriptFunction):
        return Future._fork(task.__func__, task.__self__, *args, **kwargs)
    if isinstance(task, _C.ScriptFunction):
        return Future._fork(task, *args, **kwargs)
    return _Finished(func(*args, **kwargs))


def wait(future: Any) -> Any:
    return future.wait()


_fork, _wait = fork, wait
