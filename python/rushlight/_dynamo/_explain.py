"""Tells where and why the graphs of a compiled call end."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import rushlight
from rushlight import _C

_PACKAGE = os.path.dirname(rushlight.__file__) + os.sep


@dataclass
class GraphCompileReason:
    reason: str
    # The innermost line outside Rushlight comes last.
    user_stack: list[traceback.FrameSummary]


@dataclass
class ExplainOutput:
    # The names of each graph's operators.
    ops_per_graph: list[list[str]] = field(default_factory=list)
    # One for each graph that ended before the call did.
    break_reasons: list[GraphCompileReason] = field(default_factory=list)

    @property
    def graph_count(self) -> int:
        return len(self.ops_per_graph)

    @property
    def graph_break_count(self) -> int:
        return len(self.break_reasons)

    @property
    def op_count(self) -> int:
        return sum(map(len, self.ops_per_graph))

    def __str__(self) -> str:
        lines = [f"Graph Count: {self.graph_count}", f"Graph Break Count: {self.graph_break_count}"]
        lines.append(f"Op Count: {self.op_count}")
        for number, operators in enumerate(self.ops_per_graph):
            lines.append(f"Graph {number + 1}: {', '.join(operators)}")
            if number < self.graph_break_count:
                end = self.break_reasons[number]
                lines.append(f"  ended because {end.reason}")
                lines += [f"  at {x.filename}:{x.lineno}: {x.line}" for x in end.user_stack[-1:]]
        return "\n".join(lines)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`explain(f)(*inputs)` calls `f` as if compiled, and as if every tensor were large."""
    if args or kwargs:
        return explain(function)(*args, **kwargs)

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> ExplainOutput:
        output, depth = ExplainOutput(), len(traceback.extract_stack())

        def note(operators: list[str], reason: str) -> None:
            output.ops_per_graph.append(operators)
            if frames := traceback.extract_stack()[depth:-1]:
                own = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
                output.break_reasons.append(GraphCompileReason(reason, own or frames))

        threshold = _C._set_least_deferred(0)
        _C._watch_graphs(note)
        try:
            _C.CompiledFunction(function)(*args, **kwargs)
        finally:
            _C._watch_graphs(None)
            _C._set_least_deferred(threshold)
        return output

    return run
