"""Gathers the data of the HTML report. report.js draws it."""

from __future__ import annotations

import json
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

from rushlight._C import _observers
from rushlight.profiler._findings import Analysis, is_operator
from rushlight.profiler._trace import Row, Scope, _ProfilerResult

# These bound the size of the page. The tables count every event all the same.
_TIMELINE_EVENTS = 50_000
_MEMORY_POINTS = 2_000
_TABLE_ROWS = 200
_ROOFLINE_POINTS = 12


def _kind_of(row: Row) -> str:
    if row.scope is Scope.Function:
        return "operator" if is_operator(row) else "range"
    return {Scope.User: "range", Scope.Module: "module"}.get(row.scope, "backward")


def _timeline(result: _ProfilerResult) -> dict[str, Any]:
    labels: dict[tuple[str, str, str], int] = {}
    events = []
    for row in map(result.row, result.trace.longest(_TIMELINE_EVENTS)):
        # A node's own event says no more than the engine's around it.
        if row.scope is Scope.Backward:
            continue
        name = row.name.removeprefix("autograd::engine::evaluate_function: ")
        shapes = " ".join(str(each.shape) for each in result.inputs(row.position) if each.shape)
        label = labels.setdefault((name, _kind_of(row), shapes), len(labels))
        events.append((row.thread, row.start, row.duration, label))
    left_out = max(len(result.trace) - _TIMELINE_EVENTS, 0)
    return {"labels": [*labels], "events": events, "leftOut": left_out}


def _memory(result: _ProfilerResult) -> list[tuple[int, int]]:
    """(time, bytes in use), thinned so that the peaks and troughs stay."""
    blocks = result.allocations()
    in_use = accumulate(block.bytes for block in blocks)
    points = [(block.time, total) for block, total in zip(blocks, in_use, strict=True)]
    stride = max(1, 2 * len(points) // _MEMORY_POINTS)
    runs = (points[i : i + stride] for i in range(0, len(points), stride))
    return sorted({pick(run, key=lambda point: point[1]) for run in runs for pick in (min, max)})


def _by_operator_and_module(result: _ProfilerResult) -> tuple[list[Any], list[Any]]:
    """Rows of (name, calls, nanoseconds). A module has only what is in none of its children."""
    times: tuple[Counter[str], ...] = Counter(), Counter()
    calls: tuple[Counter[str], ...] = Counter(), Counter()
    for totals in result.totals(by_module=True):
        row = result.row(totals.example)
        if is_operator(row):
            for table, name in enumerate((row.name, result.module_of(row) or "(no module)")):
                times[table][name] += totals.self_time
                calls[table][name] += totals.calls
    operators, modules = (
        [(name, counts[name], time) for name, time in table.most_common(_TABLE_ROWS)]
        for table, counts in zip(times, calls, strict=True)
    )
    return operators, modules if result.config.with_modules else []


def _roofline(analysis: Analysis) -> dict[str, Any] | None:
    hot = analysis.hot_operators()[:_ROOFLINE_POINTS]
    if not hot:
        return None
    points = [
        {
            "name": group.example.name,
            "shapes": group.shapes,
            "time": max(group.totals.time, 1),
            "flops": group.totals.all_flops,
            "bytes": group.traffic,
            "efficiency": group.efficiency(analysis.roofline),
        }
        for group in hot
    ]
    return {**analysis.roofline._asdict(), "points": points}


def write_report(result: _ProfilerResult, path: str, title: str) -> None:
    analysis = Analysis(result)
    operators, modules = _by_operator_and_module(result)
    data = {
        "title": title,
        "activeTime": analysis.active_time,
        "operatorTime": analysis.operator_time,
        "eventCount": len(result.trace),
        "findings": [finding._asdict() for finding in analysis.findings()],
        "timeline": _timeline(result),
        "memory": _memory(result),
        "operators": operators,
        "modules": modules,
        "roofline": _roofline(analysis),
    }
    # With no "<" in it, the data cannot end its script element, whatever the names hold.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    here = Path(__file__).parent
    page = (here / "report.html").read_text("utf-8")
    page = page.replace("/* script */", (here / "report.js").read_text("utf-8"))
    _observers.save_text(path, page.replace("/* data */", text))
