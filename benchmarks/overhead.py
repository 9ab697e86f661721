"""What it costs to start and to make one call, beside PyTorch and NumPy."""

import statistics
import subprocess
import sys
import timeit

import numpy
import torch

import rushlight

CALLS = ["a + b", "a * 0.5", "a[1]", "a.sum()", "a.reshape(4, 2)"]
IMPORT = """
import time
began = time.perf_counter()
import {}
seconds = time.perf_counter() - began
status = open("/proc/self/status").read()
print(seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024)
"""


def nanoseconds(statement, array):
    names = {"a": array, "b": array + 1}
    return min(timeit.repeat(statement, globals=names, number=20_000, repeat=25)) / 20_000 * 1e9


def import_cost(module):
    """The median seconds and peak MiB of a process that only imports the module."""
    command = [sys.executable, "-c", IMPORT.format(module)]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(7)]
    return [statistics.median(figures) for figures in zip(*runs, strict=True)]


def main():
    arrays = rushlight.ones(2, 4), numpy.ones((2, 4), "float32"), torch.ones(2, 4)
    print(f"{'ns per call':18}{'Rushlight':>10}{'NumPy':>10}{'PyTorch':>10}")
    for statement in CALLS:
        print(f"{statement:18}" + "".join(f"{nanoseconds(statement, a):10.0f}" for a in arrays))
    costs = [import_cost(module) for module in ("rushlight", "numpy", "torch")]
    print(f"{'import, ms':18}" + "".join(f"{1e3 * seconds:10.0f}" for seconds, _ in costs))
    print(f"{'import, MiB':18}" + "".join(f"{memory:10.0f}" for _, memory in costs))


if __name__ == "__main__":
    main()
