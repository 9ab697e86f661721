"""The least time that this machine's arithmetic and memory allow for each workload.

Prints JSON: the two limits, and milliseconds for each workload. Every operator counts for the
longer of its arithmetic at the peak and its bytes at the memory's speed. One that moves under a
mebibyte is taken to work in the caches.
"""

import importlib
import json

import rushlight
from rushlight.profiler import profile
from rushlight.profiler._findings import Analysis
from rushlight.profiler._roofline import measure_roofline

CACHED_BYTES = 1 << 20


def least_milliseconds(step, roofline):
    step()
    with profile(record_shapes=True, with_flops=True) as recorded:
        result = step()
    # A vector holds half as many of these.
    cost = 2 if result.dtype == rushlight.float64 else 1
    total = 0
    for group in Analysis(recorded.profiler.kineto_results).hot_operators():
        traffic = group.traffic if group.traffic > CACHED_BYTES * group.totals.calls else 0
        total += roofline.least_time(cost * group.totals.all_flops, traffic)
    return total / 1e6


if __name__ == "__main__":
    rushlight.as_torch()
    roofline = measure_roofline()
    least = {
        name: least_milliseconds(build(lambda model, _: model), roofline)
        for module in ("workloads", "more_workloads")
        for name, (build, _) in importlib.import_module(module).WORKLOADS.items()
    }
    print(json.dumps({"gflops": roofline.flops, "gigabytes": roofline.bytes, "least": least}))
