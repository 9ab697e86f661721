"""Events as a table of text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0}
_FLOP_UNITS = ["FLOPs", "KFLOPs", "MFLOPs", "GFLOPs", "TFLOPs", "PFLOPs"]


def format_time(microseconds: float, unit: str | None = None) -> str:
    if unit is None:
        unit = next((name for name, size in _MICROSECONDS.items() if microseconds >= size), "us")
    if unit not in _MICROSECONDS:
        raise ValueError(f"the time unit is 's', 'ms' or 'us', but got {unit!r}")
    return f"{microseconds / _MICROSECONDS[unit]:.3f}{unit}"


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if abs(count) >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count:.0f} B"


class _Column(NamedTuple):
    title: str
    text_of: Callable[[Any], object]
    limit: int | None = None
    is_text: bool = False

    def cell(self, row: Any) -> str:
        # Control characters would break the rows, or command the terminal.
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(self.text_of(row)))
        if self.limit is None or len(text) <= self.limit:
            return text
        kept = max(self.limit - 3, 1)
        return "..." + text[-kept:] if self.title == "Source Location" else text[:kept] + "..."


def format_table(
    rows: Sequence[Any],
    *,
    total: float,
    widths: Sequence[int | None],
    header: str | None,
    time_unit: str | None,
    memory: bool,
    overloads: bool,
    dropped: int,
) -> str:
    if not rows:
        return ""
    name_width, shapes_width, source_width = widths

    def share(time: float) -> str:
        return f"{time / total:.2%}" if total else "0.00%"

    power = min((len(str(max(row.flops for row in rows))) - 1) // 3, len(_FLOP_UNITS) - 1)
    offered = [
        (True, _Column("Name", lambda row: row.key, name_width, True)),
        (overloads, _Column("Overload Name", lambda row: row.overload_name, name_width, True)),
        (True, _Column("Self CPU %", lambda row: share(row.self_cpu_time_total))),
        (True, _Column("Self CPU", lambda row: format_time(row.self_cpu_time_total, time_unit))),
        (True, _Column("CPU total %", lambda row: share(row.cpu_time_total))),
        (True, _Column("CPU total", lambda row: format_time(row.cpu_time_total, time_unit))),
        (True, _Column("CPU time avg", lambda row: format_time(row.cpu_time, time_unit))),
        (memory, _Column("CPU Mem", lambda row: format_bytes(row.cpu_memory_usage))),
        (memory, _Column("Self CPU Mem", lambda row: format_bytes(row.self_cpu_memory_usage))),
        (True, _Column("# of Calls", lambda row: row.count)),
        (
            any(row.flops for row in rows),
            _Column(
                f"Total {_FLOP_UNITS[power]}",
                lambda row: f"{row.flops / 1000**power:.3f}" if row.flops else "--",
            ),
        ),
        (
            any(row.input_shapes for row in rows),
            _Column("Input Shapes", lambda row: row.input_shapes, shapes_width, True),
        ),
        (
            any(row.module for row in rows),
            _Column("Module", lambda row: row.module, name_width, True),
        ),
    ]
    columns = [column for is_shown, column in offered if is_shown]
    lines = [[column.title for column in columns]]
    source = _Column("Source Location", str, source_width, True)
    has_stacks = any(row.stack for row in rows)
    for row in rows:
        cells = [column.cell(row) for column in columns]
        for frame in row.stack or [""]:
            lines.append([*cells, source.cell(frame)] if has_stacks else cells)
            cells = [""] * len(columns)
    if has_stacks:
        columns.append(source)
        lines[0].append(source.title)

    sizes = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    titles, *body = (
        "  ".join(
            cell.ljust(size) if column.is_text else cell.rjust(size)
            for cell, size, column in zip(cells, sizes, columns, strict=True)
        ).rstrip()
        for cells in lines
    )
    rule = "  ".join("-" * size for size in sizes)
    text = [header] if header else []
    text += [
        rule,
        titles,
        rule,
        *body,
        rule,
        f"Self CPU time total: {format_time(total, time_unit)}",
    ]
    if dropped:
        text.append(f"Events dropped: {dropped}")
    return "\n".join(text) + "\n"
