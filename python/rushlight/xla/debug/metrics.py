"""What the lazy device has done: compiles, cache hits, transfers, fallbacks and their times."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight._C import _lazy

# How many samples there have been, their sum, and the latest ones as (time, value).
Metric = tuple[int, float, tuple[tuple[float, float], ...]]

_PERCENTILES = (1, 10, 50, 90, 99)
_KEY_METRICS = ("CompileTime", "ExecuteTime", "TransferToDeviceTime", "TransferFromDeviceTime")
_KEY_COUNTERS = ("UncachedCompile", "CachedCompile", "MarkStep")

clear_counters, clear_metrics = _lazy.clear_counters, _lazy.clear_metrics


def counter_names() -> list[str]:
    return list(_lazy.counters())


def counter_value(name: str) -> int | None:
    value: int | None = _lazy.counters().get(name)
    return value


def metric_names() -> list[str]:
    return list(_lazy.metrics())


def metric_data(name: str) -> Metric | None:
    data: Metric | None = _lazy.metrics().get(name)
    return data


def clear_all() -> None:
    clear_counters()
    clear_metrics()


def executed_fallback_ops() -> list[str]:
    """The operators that ran at once on the CPU, and so ended a graph."""
    return [name for name in counter_names() if name.startswith("aten::")]


def _amount(metric: str, value: float) -> str:
    if metric.endswith("Time"):
        return f"{value / 1e6:.3f}ms"
    return f"{value / 1024:.2f}KB" if metric.endswith("Data") else f"{value:g}"


def _describe(name: str, metric: Metric) -> str:
    count, total, samples = metric
    values = sorted(value for _, value in samples)
    ranks = (f"{p}%={_amount(name, values[len(values) * p // 100])}" for p in _PERCENTILES)
    return (
        f"Metric: {name}\n  TotalSamples: {count}\n  Accumulator: {_amount(name, total)}\n"
        f"  Percentiles: {'; '.join(ranks)}\n"
    )


def _report(counter_names: Sequence[str], metric_names: Sequence[str]) -> str:
    metrics, counters = _lazy.metrics(), _lazy.counters()
    lines = [_describe(name, metrics[name]) for name in metric_names if name in metrics]
    lines += [f"Counter: {x}\n  Value: {counters[x]}\n" for x in counter_names if x in counters]
    return "".join(lines)


def metrics_report() -> str:
    return _report(counter_names(), metric_names())


def short_metrics_report(
    counter_names: Sequence[str] | None = None, metric_names: Sequence[str] | None = None
) -> str:
    counters = [*(counter_names or _KEY_COUNTERS), *executed_fallback_ops()]
    return _report(counters, metric_names or _KEY_METRICS)


_xla_counter_names, _xla_counter_value = counter_names, counter_value
_xla_metric_names, _xla_metric_data = metric_names, metric_data
_xla_metrics_report = metrics_report
