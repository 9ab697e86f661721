"""`compile` and the lazy device beside Rushlight's own eager mode, on the workloads of speed.py.

Fails if a compiled workload runs below 0.95 of eager speed, or its first call adds 0.2 s.
"""

import argparse
import statistics
import sys
import time

import rushlight

rushlight.as_torch()

from workloads import WORKLOADS  # noqa: E402

LOWEST_SPEED, LONGEST_WARM_UP = 0.95, 0.2


def first_call(name, wrap):
    """A workload's step, and the time taken to build it and call it once."""
    rushlight.manual_seed(0)
    began = time.perf_counter()
    step = WORKLOADS[name][0](wrap)
    step()
    return step, time.perf_counter() - began


def seconds_per_step(step, turn):
    steps, began = 0, time.perf_counter()
    while not steps or time.perf_counter() - began < turn:
        step()
        steps += 1
    return (time.perf_counter() - began) / steps


def on_device(name):
    with rushlight.device("xla"):
        step = first_call(name, lambda model, inputs: model)[0]

    def whole_step():
        result = step()
        rushlight.xla.sync(wait=True)
        return result

    return whole_step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--turn-seconds", type=float, default=0.1)
    options = parser.parse_args()

    print(f"{'':16}  eager ms  compiled  speed-up  first call s  device ms")
    passes = True
    for name in options.names or [name for name in WORKLOADS if "compile" in WORKLOADS[name][1]]:
        first_call(name, lambda model, inputs: model)
        eager, eager_start = first_call(name, lambda model, inputs: model)
        compiled, start = first_call(name, lambda model, inputs: rushlight.compile(model))
        steps = eager, compiled, on_device(name)
        turns = [
            [seconds_per_step(step, options.turn_seconds) for step in steps]
            for _ in range(options.turns)
        ]
        warm_up = start - eager_start
        speed = statistics.median(plain / fused for plain, fused, _ in turns)
        plain, fused, device = (
            1e3 * statistics.median(times) for times in zip(*turns, strict=True)
        )
        print(f"{name:16} {plain:9.3f} {fused:9.3f} {speed:8.2f}x {warm_up:+13.3f} {device:10.3f}")
        passes &= speed >= LOWEST_SPEED and warm_up < LONGEST_WARM_UP
    sys.exit(not passes)


if __name__ == "__main__":
    main()
