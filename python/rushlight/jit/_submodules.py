"""Follows a trace into submodules, to name each node's scope and to give each its own `forward`.

The trace itself stays flat. A submodule's method is a copy of the nodes of its first call.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any, Self

from rushlight import _C, Tensor
from rushlight.jit._recording import Recording, current
from rushlight.nn import Module
from rushlight.nn.modules._hooks import Hooked

_plain_call = Hooked.__call__
_lock = threading.Lock()
_following: dict[Recording, Submodules] = {}


@dataclass
class _Call:
    before: _C.Node
    last: _C.Node
    inputs: list[_C.Value]
    output: _C.Value


def _followed_call(module: Any, *args: Any, **kwargs: Any) -> Any:
    follower = _following.get(current())  # type: ignore[arg-type]
    if follower is None or module not in follower.paths:
        return _plain_call(module, *args, **kwargs)
    return follower.call(module, args, kwargs)


def _is_tensors(value: Any) -> bool:
    return isinstance(value, Tensor) or (type(value) is tuple and all(map(_is_tensors, value)))


class Submodules:
    """Modules are called through this only while it is entered, so eager code pays nothing."""

    def __init__(
        self, recording: Recording, root: Module, compiled: dict[Module, _C.ScriptModule]
    ) -> None:
        self.paths = {module: path for path, module in root.named_modules() if path}
        self._recording, self._compiled = recording, compiled
        self._calls: dict[_C.ScriptModule, _Call] = {}

    def __enter__(self) -> Self:
        with _lock:
            _following[self._recording] = self
            Hooked.__call__ = _followed_call  # type: ignore[method-assign,assignment]
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            del _following[self._recording]
            if not _following:
                Hooked.__call__ = _plain_call  # type: ignore[method-assign]

    def call(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording, compiled = self._recording, self._compiled.get(module)
        graph = recording.graph
        tensors = [given for given in (*args, *kwargs.values()) if isinstance(given, Tensor)]
        is_first = compiled is not None and compiled not in self._calls
        inputs = [recording.value_of(x) for x in (compiled, *tensors)] if is_first else []
        before = graph.insertPoint().prev()
        outer, graph.scope = graph.scope, self.paths[module]
        try:
            result = _plain_call(module, *args, **kwargs)
        finally:
            graph.scope = outer
        if compiled is not None and is_first and _is_tensors(result):
            output = recording.value_of(result)
            self._calls[compiled] = _Call(before, graph.insertPoint().prev(), inputs, output)
        return result

    def add_methods(self) -> None:
        for compiled, call in self._calls.items():
            graph = _C._graph.copy_stretch(call.before, call.last, call.inputs, call.output)
            if graph is not None and not compiled._has_method("forward"):
                _C._jit_pass_dce(graph)
                compiled._add_method(_C.ScriptFunction("forward", graph))
