"""Graphs from Python code: trace or script it, freeze it, and save it. See docs/compiling.md."""

# ruff: noqa: F401, F403
import importlib
from typing import Any, Final

from rushlight._C import Future, ScriptFunction, _graph
from rushlight._C import JITException as Error
from rushlight._missing import missing_name as _missing_name
from rushlight.jit import annotations
from rushlight.jit._scripting import *

is_tracing = _graph.is_tracing

# Libraries import this module for its decorators, so the compiler loads only when it is used.
_HOMES = {
    name: home
    for home, names in {
        "_debug": "enable_onednn_fusion fuser onednn_fusion_enabled optimized_execution "
        "set_fusion_strategy",
        "_files": "load save",
        "_freeze": "freeze optimize_for_inference run_frozen_optimizations",
        "_modules": "RecursiveScriptModule ScriptModule",
        "_numbers": "TracerWarning",
        "_tasks": "_fork _wait fork wait",
        "_trace": "TopLevelTracedModule TracedModule TracingCheckError _get_trace_graph "
        "trace trace_module",
    }.items()
    for name in names.split()
}


def _load(name: str) -> Any:
    if name == "frontend":
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        return _missing_name(__name__, name)
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


__getattr__: Any = _load
