"""What `get_debug_state()` shows, and the executor's switches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rushlight import _C
from rushlight._C import _graph


class ArgumentSpec(str):
    """The kind of arguments that a plan is for: grad mode, dtypes, ranks and devices."""


class CompleteArgumentSpec(str):
    """The same with sizes and strides, by which no plan here is chosen."""

    def __new__(cls, *inputs: Any) -> CompleteArgumentSpec:
        types = (
            _C.JitType.like(x) if isinstance(x, _C.Tensor) else _graph.infer_type(x) for x in inputs
        )
        return super().__new__(cls, "{" + "; ".join(type.str() for type in types) + "}")


@dataclass(frozen=True, slots=True)
class Code:
    graph: _C.Graph

    def grad_executor_states(self) -> list[GraphExecutorState]:
        """One for each backward graph that the differentiable subgraphs have made so far."""
        return [_state(graph, plans, graph) for graph, plans in _graph.backward_plans(self.graph)]


@dataclass(frozen=True, slots=True)
class ExecutionPlan:
    graph: _C.Graph

    @property
    def code(self) -> Code:
        return Code(self.graph)


@dataclass(frozen=True, slots=True)
class GraphExecutorState:
    graph: _C.Graph
    execution_plans: dict[ArgumentSpec, ExecutionPlan]
    fallback: ExecutionPlan


def _state(graph: _C.Graph, plans: list[Any], fallback: _C.Graph) -> GraphExecutorState:
    by_spec = {ArgumentSpec(spec): ExecutionPlan(plan) for spec, plan in plans}
    return GraphExecutorState(graph, by_spec, ExecutionPlan(fallback))


def state_of(function: _C.ScriptFunction) -> GraphExecutorState:
    return _state(function._source().copy(), function._plans(), function._fallback())


@contextlib.contextmanager
def optimized_execution(should_optimize: bool) -> Iterator[None]:
    """Whether graphs run through their optimised plans, or as they are written."""
    before = _graph.set_optimizing(should_optimize)
    try:
        yield
    finally:
        _graph.set_optimizing(before)


@contextlib.contextmanager
def fuser(name: str) -> Iterator[None]:
    """There is one fuser, which each of PyTorch's names chooses. It applies to new plans."""
    if name not in ("fuser0", "fuser1", "fuser2", "fuser3", "none"):
        raise ValueError(f"there is no fuser {name!r}")
    before = _C._jit_can_fuse_on_cpu()
    _C._jit_override_can_fuse_on_cpu(name != "none")
    try:
        yield
    finally:
        _C._jit_override_can_fuse_on_cpu(before)


# Both are only remembered: one plan serves all sizes, and epilogues are always fused.
_hints: dict[str, Any] = {"strategy": [("STATIC", 2), ("DYNAMIC", 10)], "onednn": False}


def set_fusion_strategy(strategy: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Returns the old one."""
    for behaviour, _ in strategy:
        if behaviour not in ("STATIC", "DYNAMIC"):
            raise RuntimeError(f"a fusion strategy is STATIC or DYNAMIC, not {behaviour!r}")
    before, _hints["strategy"] = _hints["strategy"], [*strategy]
    return before


def enable_onednn_fusion(enabled: bool) -> None:
    _hints["onednn"] = enabled


def onednn_fusion_enabled() -> bool:
    return _hints["onednn"]


# As in PyTorch, the profiling executor leaves graphs as they are once its profiling is off, and the
# other executor always optimises. One executor plays both parts here.
_switches = {"profiling_mode": True, "profiling_executor": True}


def _switched(name: str, enabled: bool) -> bool:
    if not isinstance(enabled, bool):
        raise TypeError(f"expected a bool, not {type(enabled).__name__}")
    before, _switches[name] = _switches[name], enabled
    _graph.set_optimizing(_switches["profiling_mode"] or not _switches["profiling_executor"])
    return before


def _jit_set_profiling_mode(enabled: bool) -> bool:
    return _switched("profiling_mode", enabled)


def _jit_set_profiling_executor(enabled: bool) -> bool:
    return _switched("profiling_executor", enabled)


_set_graph_executor_optimize = _graph.set_optimizing
_get_graph_executor_optimize = _graph.is_optimizing
