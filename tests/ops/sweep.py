"""Calls every operator with awkward arguments, and prints each call that crashes or hangs.

    python -m tests.ops.sweep [--share FRACTION] [WORD ...]

It starts from valid calls: the table's samples, and some for each overload in torch.ops.aten. It
replaces one argument at a time, two at a time, and all together. Raising is fine. The calls run in
forked children, under a cap on memory and on time.
"""

import argparse
import contextlib
import functools
import mmap
import os
import random
import resource
import signal
import struct
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import rushlight
from tests.ops import awkward, overloads, table
from tests.ops.checks import function_of, tensors_in
from tests.ops.inputs import Call, first_cases
from tests.programs import SANITIZER

CPU_SECONDS_PER_CALL = 30 if SANITIZER else 5
# A deadlock uses no CPU.
WALL_SECONDS_PER_CALL = 300
SPARE_MEMORY = 1 << 30
# Larger results are left alone: reading a broadcast one would take as long as the user asked for.
READ_ELEMENTS = 1 << 16
PAIRS_PER_CALL = 40
# Numbers of iterations, of which a huge one rightly takes as long as it says.
COUNTS_OF_STEPS = {("linalg/svd_lowrank", 2)}


@dataclass
class Subject:
    """A valid call. `arguments()` makes a new dict of its arguments, which `run` takes."""

    name: str
    arguments: Callable
    run: Callable
    # The schema's type for each argument that is to be changed, or None for all of them.
    types: dict | None = None


def table_subject(case):
    def arguments():
        call = Call(case, rushlight, requires_grad=True)
        return dict(enumerate(call.args)) | call.kwargs

    def run(given):
        args = [given.pop(at) for at in range(len(case.sample.args))]
        return function_of(case.op)(rushlight, *args, **given)

    return Subject(f"{case.op.family}/{case}", arguments, run)


def described(value):
    if isinstance(value, rushlight.Tensor):
        layout = "" if value.layout == rushlight.strided else f" {value.layout}"
        return f"{value.dtype}{[*value.shape]}{layout}".replace("torch.", "")
    return f"[{', '.join(map(described, value))}]" if type(value) is list else repr(value)


def overload_subject(overload, arguments):
    parameters = overload._schema.arguments
    outputs = [each for each in parameters if each.is_out]
    return Subject(
        f"{overload}({', '.join(map(described, arguments.values()))})",
        functools.partial(overloads.copy_of, arguments),
        functools.partial(overloads.call, overload),
        {each.name: each.type_text for each in outputs or parameters},
    )


def all_subjects(ops):
    for op in ops:
        yield from map(table_subject, first_cases(op, op.samples))
    for overload, calls in overloads.valid_calls(ops).items():
        if not calls:
            raise LookupError(f"tests/ops/overloads.py needs a valid call of {overload._schema}")
        yield from (overload_subject(overload, arguments) for arguments in calls)
        if with_out := overloads.out_call(overload, calls[0]):
            yield overload_subject(*with_out)


def attempts_on(subject):
    """Each is the subject and its edits: the keys of some arguments, a label and a change."""
    arguments = subject.arguments()
    edits = []
    for key in subject.types or arguments:
        if (subject.name.partition("(")[0], key) in COUNTS_OF_STEPS:
            continue
        changes = dict(awkward.changes(arguments[key]))
        changes |= awkward.changes_of_type(subject.types[key]) if subject.types else ()
        edits += [((key,), label, change) for label, change in changes.items()]
    attempts = [(subject, edit) for edit in edits]
    if subject.types is None or len(subject.types) == len(arguments):
        attempts += [(subject, (None, *each)) for each in awkward.changes_of_all(arguments)]
    if subject.types and edits:
        chance = random.Random(subject.name)
        pairs = (chance.choices(edits, k=2) for _ in range(PAIRS_PER_CALL))
        attempts += [(subject, one, other) for one, other in pairs if one[0] != other[0]]
    return attempts


def text_of(subject, *edits):
    parts = (f"argument {keys[0]} as {to}" if keys else f"all as {to}" for keys, to, _ in edits)
    return f"{subject.name}, with {' and '.join(parts)}"


def attempt(subject, *edits):
    arguments = subject.arguments()
    tensors = awkward.tensors_in(arguments)
    for keys, _, change in edits:
        for key in keys or arguments:
            arguments[key] = change(arguments[key], tensors)
    for result in tensors_in(rushlight, subject.run(arguments)):
        if result.numel() < READ_ELEMENTS:
            result = result.to_dense().clone()
            if result.requires_grad:
                result.backward(rushlight.ones_like(result), retain_graph=True)


def memory_of(process):
    """The bytes of its addresses, and those of its resident pages."""
    pages = Path(f"/proc/{process}/statm").read_text().split()
    return int(pages[0]) * mmap.PAGESIZE, int(pages[1]) * mmap.PAGESIZE


def run_from(attempts, start, progress):
    if not SANITIZER:
        resource.setrlimit(resource.RLIMIT_AS, (memory_of("self")[0] + SPARE_MEMORY,) * 2)
    for index in range(start, len(attempts)):
        struct.pack_into("q", progress, 0, index)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CALL)
        with contextlib.suppress(Exception):
            attempt(*attempts[index])


def outcome_of(child, progress):
    """Waits for the child. A sanitizer cannot run under RLIMIT_AS, so its memory is watched."""
    most = memory_of("self")[1] + 2 * SPARE_MEMORY
    place, since = progress[:], time.monotonic()
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        time.sleep(0.02)
        if place != progress[:]:
            place, since = progress[:], time.monotonic()
        is_stuck = time.monotonic() - since > WALL_SECONDS_PER_CALL
        if is_stuck or memory_of(child)[1] > most:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return "hangs" if is_stuck else "runs out of memory"
    status = os.waitstatus_to_exitcode(ended[1])
    return {0: "finishes", -signal.SIGPROF: "hangs"}.get(status, f"ends with status {status}")


def faults_among(attempts):
    progress, start = mmap.mmap(-1, 8), 0
    while start < len(attempts):
        if (child := os.fork()) == 0:
            run_from(attempts, start, progress)
            os._exit(0)
        if (outcome := outcome_of(child, progress)) == "finishes":
            return
        (index,) = struct.unpack_from("q", progress)
        if outcome != "runs out of memory":
            yield f"{outcome}: {text_of(*attempts[index])}"
        start = index + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="part of a family/name, or of an aten.name"
    )
    parser.add_argument("--share", type=float, default=1, help="how much of the sweep to run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chance = random.Random(0)
    attempts = [
        each
        for subject in all_subjects(table.load()[0])
        if any(word in subject.name for word in options.words or [""])
        for each in attempts_on(subject)
        if chance.random() < options.share
    ]
    faults = 0
    for fault in faults_among(attempts):
        print(fault, flush=True)
        faults += 1
    print(f"{len(attempts)} calls, {faults} faults")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
