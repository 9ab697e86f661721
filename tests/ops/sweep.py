"""Calls every operator with awkward arguments, and prints each call that crashes or hangs.

    python -m tests.ops.sweep [--share FRACTION] [WORD ...]

Each sample of the table is called with one argument replaced at a time. Raising is fine. A call
runs in a forked child, under a cap on memory and on time.
"""

import argparse
import contextlib
import math
import mmap
import os
import random
import resource
import signal
import struct
import sys
import warnings
from pathlib import Path

import rushlight
from tests.ops import table
from tests.ops.checks import function_of
from tests.ops.compare import flatten
from tests.ops.inputs import Call, first_cases

SECONDS_PER_CALL = 5
SPARE_MEMORY = 1 << 30
# Larger results are left alone: reading a broadcast one would take as long as the user asked for.
READ_ELEMENTS = 1 << 16

INTS = [0, -1, 1, -9, 65, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e300, -1e300, 1e-320, math.inf, math.nan]


def filled(value):
    return lambda x, others: rushlight.full_like(x, value)


def resized(dim, size):
    return lambda x, others: x.new_ones(
        [size if d == dim % x.dim() else n for d, n in enumerate(x.shape)]
    )


TENSORS = {
    "empty": lambda x, others: x.new_ones(0),
    "empty first": resized(0, 0),
    "empty last": resized(-1, 0),
    "one first": resized(0, 1),
    "longer last": resized(-1, 41),
    "no dimensions": lambda x, others: x.new_ones(()),
    "one more dimension": lambda x, others: x[None],
    "one less dimension": lambda x, others: x[0],
    "70 dimensions": lambda x, others: x.view([1] * 70 + [*x.shape]),
    "huge and empty": lambda x, others: x.new_ones([0] + [2**40] * (x.dim() - 1)),
    "overlapping": lambda x, others: x.new_ones(()).expand(x.shape),
    "another argument": lambda x, others: next(other for other in others if other is not x),
    "NaN": filled(math.nan),
    "infinite": filled(math.inf),
    "negative": filled(-7),
    "zero": filled(0),
    "out of range": filled(2**31 - 1),
    "far out of range": filled(2**62),
    "least": filled(-(2**63)),
    "bool": lambda x, others: x.bool(),
    "double": lambda x, others: x.double(),
    "int32": lambda x, others: x.int(),
    "complex": lambda x, others: x.cfloat(),
    "meta": lambda x, others: x.to("meta"),
    "sparse": lambda x, others: x.to_sparse(),
}


def changes(value):
    """Pairs of a label and a function from this argument, and the call's tensors, to another."""
    if isinstance(value, table.T):
        yield from TENSORS.items()
    elif type(value) in (int, float):
        for other in INTS if type(value) is int else FLOATS:
            yield repr(other), lambda *_, other=other: other
    elif type(value) in (list, tuple):
        yield "no items", lambda items, _: items[:0]
        yield "twice the items", lambda items, _: items * 2
        for at in {0, len(value) - 1} if value else ():
            for label, change in changes(value[at]):

                def with_item(items, others, at=at, change=change):
                    return type(items)([*items[:at], change(items[at], others), *items[at + 1 :]])

                yield f"item {at}: {label}", with_item


def attempts_of(op):
    return [
        (case, key, label, change)
        for case in first_cases(op, op.samples)
        for key, value in (*enumerate(case.sample.args), *case.sample.kwargs.items())
        for label, change in changes(value)
    ]


def attempt(case, key, change):
    call = Call(case, rushlight, requires_grad=True)
    call.args = list(call.args)
    holder = call.args if isinstance(key, int) else call.kwargs
    holder[key] = change(holder[key], call.leaves)
    for result in flatten(call.run(function_of(case.op))):
        if isinstance(result, rushlight.Tensor) and result.numel() < READ_ELEMENTS:
            result = result.to_dense().clone()
            if result.requires_grad:
                result.backward(rushlight.ones_like(result), retain_graph=True)


def run_from(attempts, start, progress):
    # A sanitizer reserves terabytes of addresses, and has a cap of its own.
    if "ASAN_OPTIONS" not in os.environ:
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * mmap.PAGESIZE + SPARE_MEMORY,) * 2)
    for index, (case, key, _, change) in enumerate(attempts[start:], start):
        struct.pack_into("q", progress, 0, index)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CALL)
        with contextlib.suppress(Exception):
            attempt(case, key, change)


def faults_among(attempts):
    progress, start = mmap.mmap(-1, 8), 0
    while start < len(attempts):
        if (child := os.fork()) == 0:
            run_from(attempts, start, progress)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0:
            return
        (index,) = struct.unpack_from("q", progress)
        case, key, label, _ = attempts[index]
        how = "hangs" if status == -signal.SIGPROF else f"ends with status {status}"
        yield f"{how}: {case}, with argument {key} as {label}"
        start = index + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="part of an operator's family/name"
    )
    parser.add_argument("--share", type=float, default=1, help="how much of the sweep to run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ops = [op for op in table.load()[0] if any(word in str(op) for word in options.words or [""])]
    chance = random.Random(0)
    attempts = [each for op in ops for each in attempts_of(op) if chance.random() < options.share]
    faults = 0
    for fault in faults_among(attempts):
        print(fault, flush=True)
        faults += 1
    print(f"{len(attempts)} calls, {faults} faults")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
