"""Reads a profile for what is worth fixing, and says it in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rushlight.profiler._roofline import Roofline, measure_roofline
from rushlight.profiler._table import format_bytes, format_time
from rushlight.profiler._trace import Input, Row, Scope, Totals, _ProfilerResult

# The shares of the time below which a loss is not worth a reader's attention.
_NOTABLE_SHARE = 0.03
_NOTABLE_WAIT = 0.1
_NOTABLE_GAP = 0.25
# A shorter call, in nanoseconds, is mostly overhead, and its rate says nothing of its kernel.
_LONG_CALL = 50_000
_SLOW_EFFICIENCY = 0.2

_COPIES = {
    "aten::to": "Create the tensor in the dtype that it is needed in, or convert it once.",
    "aten::contiguous": "Most operators take strided tensors, so try leaving the call out.",
    "aten::reshape": "It copies when the tensor is not contiguous, as after a transpose.",
    "aten::flatten": "It copies when the tensor is not contiguous, as after a transpose.",
    "aten::clone": "A clone is needed only if one of the two is then changed in place.",
    "aten::repeat": "expand() repeats without copying, and broadcasting needs neither.",
    "aten::cat": "If a tensor grows in a loop, gather the parts in a list and join them once.",
}
_SLOW_TYPES = {"double": "float64", "c10::Half": "float16", "long int": "int64", "int": "int32"}


def _duration(nanoseconds: float) -> str:
    return format_time(nanoseconds / 1000)


class Finding(NamedTuple):
    nanoseconds: float
    title: str
    detail: str

    def __str__(self) -> str:
        return f"{self.title}. {self.detail}"


class Group(NamedTuple):
    """Events of one name whose inputs have the same shapes, dtypes and contiguity."""

    example: Row
    totals: Totals
    inputs: list[Input]

    @property
    def shapes(self) -> str:
        return " ".join(str(each.shape) for each in self.inputs if each.shape)

    @property
    def traffic(self) -> float:
        return self.totals.bytes_read + self.totals.bytes_written

    def efficiency(self, roofline: Roofline) -> float:
        return roofline.least_time(self.totals.all_flops, self.traffic) / max(self.totals.time, 1)


def is_operator(row: Row) -> bool:
    return row.scope is Scope.Function and "::" in row.name


class Analysis:
    def __init__(self, result: _ProfilerResult) -> None:
        self.result = result
        self.groups = [
            Group(result.row(totals.example), totals, result.inputs(totals.example))
            for totals in result.totals(by_shapes=True, by_layout=True)
        ]
        self.groups.sort(key=lambda group: -group.totals.self_time)
        self.operators = [group for group in self.groups if is_operator(group.example)]
        self.operator_time = sum(group.totals.self_time for group in self.operators)
        # Each thread counts from its first event to its last, which leaves out a program's imports.
        self.active_time: int = max(result.trace.active_time(), 1)

    @cached_property
    def roofline(self) -> Roofline:
        return measure_roofline()

    def hot_operators(self) -> list[Group]:
        """Those that move data, the slowest first. There are none unless shapes were recorded."""
        return [group for group in self.operators if group.totals.bytes_written]

    def findings(self) -> list[Finding]:
        found = [*self._waits(), *self._copies(), *self._slow_paths(), *self._losses()]
        return sorted(found, reverse=True)

    def _share(self, nanoseconds: float) -> str:
        return f"{_duration(nanoseconds)} ({nanoseconds / self.active_time:.0%} of the time)"

    def _waits(self) -> Iterator[Finding]:
        loads = [g for g in self.groups if g.example.name.startswith("enumerate(DataLoader)")]
        loading = sum(group.totals.time for group in loads)
        if loading >= _NOTABLE_WAIT * self.active_time:
            has_workers = any("MultiProcessing" in group.example.name for group in loads)
            remedy = "Raise num_workers" if has_workers else "Set num_workers to load alongside"
            yield Finding(
                loading,
                "The data loader starves the model",
                f"The program waited {self._share(loading)} for batches. "
                f"{remedy}, or make the dataset's __getitem__ cheaper.",
            )
        gap = self.active_time - self.operator_time - sum(g.totals.self_time for g in loads)
        calls = sum(group.totals.calls for group in self.operators)
        if calls and gap >= _NOTABLE_GAP * self.active_time:
            yield Finding(
                gap,
                "Time is lost between operators",
                f"{self._share(gap)} went to Python and other code outside the {calls:,} operator "
                f"calls, which took {_duration(self.operator_time / calls)} each on average. "
                "Do more in each call, with larger batches or tensor operations in place of "
                "loops; the timeline shows any long gaps.",
            )

    def _copies(self) -> Iterator[Finding]:
        times: Counter[str] = Counter()
        copies: dict[str, list[Group]] = {}
        for group in self.hot_operators():
            # Copies inside backward are not the program's to remove.
            if group.example.name in _COPIES and not self._is_in_backward(group.example):
                times[group.example.name] += group.totals.self_time
                copies.setdefault(group.example.name, []).append(group)
        for name, time in times.items():
            if time >= _NOTABLE_SHARE * self.active_time:
                size = format_bytes(sum(group.totals.bytes_written for group in copies[name]))
                worst = copies[name][0]
                yield Finding(
                    time,
                    f"{name} makes copies that may be needless",
                    f"Copying {size} took {self._share(time)}{self._place(worst)}. {_COPIES[name]}",
                )

    def _slow_paths(self) -> Iterator[Finding]:
        for group in self.hot_operators():
            time, name = group.totals.self_time, group.example.name
            if time < _NOTABLE_SHARE * self.active_time or time < _LONG_CALL * group.totals.calls:
                continue
            if name not in _COPIES and (cause := self._cause_of_slowness(group)):
                yield Finding(
                    time,
                    f"{name} is on a slow path",
                    f"It took {self._share(time)}{self._place(group)}, at "
                    f"{group.efficiency(self.roofline):.0%} of this machine's limit. {cause}",
                )

    def _cause_of_slowness(self, group: Group) -> str | None:
        tensors = [each for each in group.inputs if each.shape]
        is_product = group.totals.all_flops > group.traffic
        if is_product and tensors and (dtype := _SLOW_TYPES.get(tensors[0].type)):
            return f"Its inputs are {dtype}, and the fastest kernels are those for float32."
        if group.efficiency(self.roofline) >= _SLOW_EFFICIENCY:
            return None
        if is_product:
            return "These sizes fill the kernel's tiles badly, or the cores are busy elsewhere."
        if not all(each.contiguous for each in tensors):
            return "An input is not contiguous, so try keeping it in the order in which it is read."
        return None

    def _losses(self) -> Iterator[Finding]:
        if self.result.dropped:
            kept = "first" if self.result.config.ring is None else "last"
            yield Finding(
                0,
                f"{self.result.dropped:,} events were dropped",
                f"The figures cover only the {kept} {len(self.result.trace):,}.",
            )

    def _is_in_backward(self, row: Row) -> bool:
        return row.parent >= 0 and self.result.row(row.parent).forward_thread > 0

    def _place(self, group: Group) -> str:
        module = self.result.module_of(group.example)
        shapes = f", on {group.shapes}" if group.shapes else ""
        return shapes + (f", first in {module}" if module else "")
