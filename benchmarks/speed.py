#!/usr/bin/env python3
"""Time workloads.py on Rushlight and on PyTorch, turn by turn, and print the speed-ups.

    speed.py [--mode eager|compile|trace|profile] [--at-least MEAN] [--lowest RATIO] [WORKLOAD ...]

A speed-up is PyTorch's time over Rushlight's in the same mode, the median of paired
turns. It counts only where both sides computed the same result. `profile` runs the
eager workloads under the profiler and counts the time to stop it and list its events.
"""

import argparse
import contextlib
import importlib
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from sides import PYTORCH, RUSHLIGHT

TURNS = 7
TURN_SECONDS = 0.25
SETTLE_SECONDS = 0.25  # lets the other side's spinning threads go to sleep


def sample(tensor):
    values = tensor.flatten()
    return values[:: max(1, len(values) // 257)].tolist()


def serve(module, name, mode):
    """One side: report the first result, then time one turn per line of input."""
    import torch

    wrap = {
        "compile": lambda model, inputs: torch.compile(model),
        "trace": lambda model, inputs: torch.jit.freeze(torch.jit.trace(model, inputs)),
    }.get(mode, lambda model, inputs: model)
    torch.manual_seed(0)
    began = time.perf_counter()
    step = importlib.import_module(module).WORKLOADS[name][0](wrap)
    step()
    first_step = time.perf_counter() - began
    results = [sample(step()), sample(step())]
    learned = [sample(x) for x in getattr(step, "learned", list)()]
    print(
        json.dumps({"first_step": first_step, "results": results, "learned": learned}), flush=True
    )

    for _ in sys.stdin:
        with torch.profiler.profile() if mode == "profile" else contextlib.nullcontext() as profile:
            steps, began = 0, time.perf_counter()
            while not steps or time.perf_counter() - began < TURN_SECONDS:
                result = step()
                steps += 1
            result.flatten()[0].item()
        if profile:
            assert len(profile.key_averages()) > 0
        print((time.perf_counter() - began) / steps, flush=True)


def answer(side):
    line = side.stdout.readline()
    if not line:
        raise RuntimeError(f"`{' '.join(side.args)}` ended with status {side.wait()}")
    return json.loads(line)


def turn(side):
    time.sleep(SETTLE_SECONDS)
    print(file=side.stdin, flush=True)
    return answer(side)


def compare(module, name, mode):
    with contextlib.ExitStack() as stack:
        sides, starts = [], []
        for python in (RUSHLIGHT, PYTORCH):
            command = [*python, __file__, "--serve", "--from", module, "--mode", mode, name]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            sides.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            starts.append(answer(sides[-1]))
        for what, tolerance in (("results", 2e-4), ("learned", 2e-2)):
            for ours, theirs in zip(starts[0][what], starts[1][what], strict=True):
                margin = tolerance * np.abs(theirs).max()
                np.testing.assert_allclose(ours, theirs, 1e-3, margin, err_msg=f"{name}: {what}")
        pairs = [[turn(side) for side in sides] for _ in range(TURNS)]
    ratios = [theirs / ours for ours, theirs in pairs]
    ours, theirs = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"{name:16} {ours:9.3f} {theirs:9.3f} {statistics.median(ratios):7.2f}x"
        f" ({min(ratios):.2f}-{max(ratios):.2f})"
        f" {starts[0]['first_step']:8.2f} {starts[1]['first_step']:8.2f}",
        flush=True,
    )
    return statistics.median(ratios)


def names_for(module, mode):
    mode = "eager" if mode == "profile" else mode
    table = importlib.import_module(module).WORKLOADS
    return [name for name, (_, modes) in table.items() if mode in modes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--mode", default="eager", choices=["eager", "compile", "trace", "profile"])
    parser.add_argument("--at-least", type=float, default=0, help="the geometric mean to reach")
    parser.add_argument("--lowest", type=float, default=0, help="the speed-up each must reach")
    parser.add_argument("--from", dest="module", default="workloads", help="a module of workloads")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.module, args.names[0], args.mode)

    print(f"{args.mode:16} {'ours ms':>9} {'torch ms':>9} {'speed-up (range)':>20} first step s")
    names = args.names or names_for(args.module, args.mode)
    ratios = [compare(args.module, name, args.mode) for name in names]
    mean = statistics.geometric_mean(ratios)
    print(f"{args.mode}: geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x")
    sys.exit(mean < args.at_least or min(ratios) < args.lowest)


if __name__ == "__main__":
    main()
