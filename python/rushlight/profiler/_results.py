"""What both `profile` classes offer once they have stopped."""

from __future__ import annotations

import os

from rushlight.profiler._events import EventList, FunctionEventAvg, averages_of, events_of
from rushlight.profiler._session import Session
from rushlight.profiler._trace import _ProfilerResult


class Results:
    """The last recording, or with `acc_events` all so far. Files describe only the last."""

    def __init__(self, acc_events: bool = False) -> None:
        self.acc_events = acc_events
        self._session: Session | None = None
        self._results: list[_ProfilerResult] = []
        self._events: EventList | None = None

    def _keep(self, result: _ProfilerResult | None) -> None:
        earlier = self._results if self.acc_events else []
        self._results = [*earlier, result] if result else earlier
        self._events = None

    def _stop_session(self) -> None:
        if self._session is None:
            raise RuntimeError("cannot stop a profiler that is not running")
        session, self._session = self._session, None
        self._keep(session.stop())

    def _finished(self) -> list[_ProfilerResult]:
        if not self._results:
            advice = "stop it, or take a snapshot()" if self._session else "it has not recorded"
            raise RuntimeError(f"the profiler has no results yet: {advice}")
        return self._results

    def snapshot(self) -> Results:
        """What has been recorded so far. Recording goes on."""
        if self._session is None:
            raise RuntimeError("cannot take a snapshot of a profiler that is not recording")
        taken = Results()
        taken._keep(self._session.snapshot())
        return taken

    @property
    def kineto_results(self) -> _ProfilerResult | None:
        return self._results[-1] if self._results else None

    @property
    def dropped_events(self) -> int:
        return sum(result.dropped for result in self._finished())

    @property
    def metrics(self) -> dict[str, int]:
        """The performance counters, over the threads that called operators."""
        return self._finished()[-1].metrics

    def events(self) -> EventList:
        if self._events is None:
            self._events = events_of(self._finished())
        return self._events

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        grouping = group_by_input_shape, group_by_stack_n, group_by_overload_name, group_by_module
        return averages_of(self._finished(), *grouping)

    def total_average(self) -> FunctionEventAvg:
        return self.key_averages().total_average()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self._finished()[-1].save(path)

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Folded stacks, for flamegraph.pl or speedscope."""
        EventList((), self._finished()).export_stacks(path, metric)

    def findings(self) -> list[str]:
        """What to fix, in plain words, the costliest first."""
        from rushlight.profiler._findings import Analysis

        return [str(finding) for finding in Analysis(self._finished()[-1]).findings()]

    def export_html(self, path: str | os.PathLike[str], title: str = "Profile") -> None:
        """One self-contained page. It takes a moment to measure this machine's limits."""
        from rushlight.profiler._report import write_report

        write_report(self._finished()[-1], os.fspath(path), title)
