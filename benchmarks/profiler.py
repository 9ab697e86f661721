"""What the profiler costs: for each event, for a training step, and to make a table."""

import contextlib
import importlib
import resource
import statistics
import time
import timeit

import rushlight
from rushlight.profiler import profile

CALLS = 2_000
EVERYTHING = {"with_flops": True, "profile_memory": True, "with_modules": True}
SETTINGS = {
    "plain": {},
    "ring of 10,000": {"ring": 10_000},
    "sampling 1%": {"sample": 0.01},
    "shapes": {"record_shapes": True},
    "stacks": {"with_stack": True},
}


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def million_events():
    a = rushlight.ones(2, 4)
    before = peak_mebibytes()
    with profile(record_shapes=True) as recorded:
        for _ in range(250_000):
            ((a + a) * 0.5)[1].sum()
        recording, began = peak_mebibytes() - before, time.perf_counter()
    averages = recorded.key_averages()
    averages.table(sort_by="self_cpu_time_total")
    seconds = time.perf_counter() - began
    print(
        f"{averages.total_average().count:,} events: {recording:.0f} MiB while recording, "
        f"{peak_mebibytes() - before:.0f} MiB at most, {seconds:.3f} s to stop and make a table"
    )


def nanoseconds_per_call(recording):
    a = rushlight.ones(2, 4)
    with recording:
        return min(timeit.repeat("a + a", globals={"a": a}, number=CALLS, repeat=10)) / CALLS * 1e9


def cost_per_event():
    """The settings take short turns, so that a busy moment harms none of them alone."""
    times = {}
    for _ in range(100):
        times.setdefault("off", []).append(nanoseconds_per_call(contextlib.nullcontext()))
        for name, settings in SETTINGS.items():
            times.setdefault(name, []).append(nanoseconds_per_call(profile(**settings)))
    off = min(times.pop("off"))
    print(f"a + a takes {off:.0f} ns; the profiler adds")
    for name, turns in times.items():
        print(f"  {name:16}{min(turns) - off:6.0f} ns")


def cost_per_step(name, settings):
    step = importlib.import_module("workloads").WORKLOADS["gpt_train"][0](lambda model, _: model)
    step()

    def seconds(recording):
        with recording:
            return timeit.timeit(step, number=1)

    ratios = []
    for _ in range(40):
        recorded = profile(**settings)
        ratios.append(seconds(recorded) / (off := seconds(contextlib.nullcontext())) - 1)
    low, middle, high = statistics.quantiles(ratios)
    print(
        f"gpt_train, {name}: {len(recorded.events())} events in a step of {1e3 * off:.0f} ms add "
        f"{middle:+.2%} (quartiles {low:+.1%} and {high:+.1%})"
    )


if __name__ == "__main__":
    rushlight.as_torch()
    million_events()
    cost_per_event()
    cost_per_step("plain", {})
    cost_per_step("shapes, FLOPs, memory and modules", EVERYTHING)
