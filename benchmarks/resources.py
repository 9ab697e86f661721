"""Memory and sharing beside PyTorch: peaks in training, growth, scaling, contention and idling.

resources.py [peaks] [growth] [scaling] [sharing] [idling]
"""

import contextlib
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import more_workloads
import torch
import workloads
from sides import PYTORCH, RUSHLIGHT
from speed import answer
from torch import nn
from turns import serve_turns

WORKLOADS = workloads.WORKLOADS | more_workloads.WORKLOADS
SIDES = {"Rushlight": RUSHLIGHT, "PyTorch": PYTORCH}
SHARING_SECONDS = 1.5


def mebibytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def eager_step(name):
    torch.manual_seed(0)
    return WORKLOADS[name][0](lambda model, _: model)


def small_gpt():
    """A training step for tokens of any shape."""
    net = nn.Sequential(workloads.transformer(64, 32, 2, 2, True), nn.Linear(32, 64))
    optimizer = torch.optim.AdamW(net.parameters(), 1e-5)

    def step(batch, length):
        tokens = torch.randint(64, (batch, length))
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return step


def serve_peak(name):
    # PyTorch loads much of itself when the first optimiser is made, which is no part of training.
    torch.optim.SGD([torch.ones(1)], 1).step()
    before, step = mebibytes("VmRSS"), eager_step(name)
    for _ in range(5):
        step()
    return mebibytes("VmHWM"), mebibytes("VmHWM") - before


def serve_growth():
    step, shapes, marks = small_gpt(), random.Random(0), []
    for count in range(1, 10_001):
        step(shapes.randint(1, 8), shapes.randint(1, 48))
        if count in (1000, 5000, 10_000):
            marks.append(mebibytes("VmRSS"))
    return marks


def serve_scaling(batch):
    step, times = small_gpt(), []
    step(1, 64)
    before = mebibytes("VmRSS")
    for _ in range(7):
        began = time.perf_counter()
        step(int(batch), 64)
        times.append(time.perf_counter() - began)
    return statistics.median(times), mebibytes("VmHWM") - before


def serve_sharing(name):
    """Reports that it is ready, and then times one turn for each line of input."""
    step = eager_step(name)
    step()
    print(0, flush=True)
    serve_turns(step, SHARING_SECONDS)


def serve_idling():
    eager_step("mlp_train")()
    time.sleep(0.1)
    before = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    time.sleep(1)
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - before


def start(python, *args):
    command = [*python, __file__, "--serve", *map(str, args)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(python, *args):
    with start(python, *args) as side:
        return answer(side)


def peaks():
    print("Peak MiB of the process, and what training added: Rushlight, then PyTorch")
    for name in (name for name in WORKLOADS if name.endswith("_train")):
        figures = [figure for python in SIDES.values() for figure in ask(python, "peak", name)]
        print(f"  {name:18}" + "".join(f"{figure:8.1f}" for figure in figures), flush=True)


def growth():
    marks = ", ".join(f"{mark:.1f}" for mark in ask(RUSHLIGHT, "growth"))
    print(f"MiB after 1,000, 5,000 and 10,000 steps of varying shapes: {marks}")


def scaling():
    usual, large = (ask(RUSHLIGHT, "scaling", batch) for batch in (32, 320))
    times, memories = (after / before for before, after in zip(usual, large, strict=True))
    print(f"Ten times the batch: {times:.1f}x the time, {memories:.1f}x the memory")


def slowdown(python, name):
    with contextlib.ExitStack() as stack:
        pair = [stack.enter_context(start(python, "sharing", name)) for _ in range(2)]
        for side in pair:
            answer(side)
        times = []
        for running in pair[:1], pair:
            for side in running:
                print(file=side.stdin, flush=True)
            times.append(statistics.mean([answer(side) for side in running]))
        for side in pair:
            side.communicate()
    return times[1] / times[0]


def sharing():
    for name in "mlp_train", "gpt_train":
        losses = ", ".join(
            f"{side} {slowdown(python, name):.1f}x" for side, python in SIDES.items()
        )
        print(f"A step of {name} beside a second process takes: {losses}", flush=True)


def idling():
    print(f"CPU used in an idle second: {1e3 * ask(RUSHLIGHT, 'idling'):.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        print(json.dumps(globals()[f"serve_{sys.argv[2]}"](*sys.argv[3:])), flush=True)
    else:
        for part in peaks, growth, scaling, sharing, idling:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
