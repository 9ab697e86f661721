"""What the Python fuzzers share. An exception that leaves a fuzzer is a finding."""

import pickle
import random
import re
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

import atheris

import rushlight
from rushlight.serialization import policy

# Of processor time, so that a busy machine reports no hangs.
SECONDS_PER_INPUT = 20
MOST_TOUCHED = 4096

# Patterns for the pieces of an input, each with replacements that the seeds may lack.
Pieces = dict[bytes, list[bytes]]

_GLOBALS = [
    b"c%b\n%b\n" % tuple(name.encode().rsplit(b".", 1)) for name in policy.allowed_globals()
]
_VALUES = [
    *(
        pickle.dumps(value, 2)[2:-1]
        for value in (None, True, -1, 2**40, 2**63, 1e300, "", "meta", (), (2**40,), [[]], {"a": 1})
    ),
    *(b"h%c" % index for index in range(24)),
]
PICKLE_PIECES: Pieces = {
    rb"c[\w.]+\n\w+\n": _GLOBALS,
    rb"X.\0\0\0[\w.]*?(?=[q\x94])|[hK].|M..|J....|[N\x88\x89]": _VALUES + _GLOBALS[::8],
    rb"q.|[()\]}NQRabestu\x81\x85-\x89]": [b"%c" % code for code in b"02Rbs\x81\x8f\x90\x91\x92"],
}


class HangError(BaseException):
    """Nothing in the library catches it."""


def is_accepted(read: Callable[[], Any], refusals: tuple[type[Exception], ...]) -> bool:
    try:
        read()
    except (RecursionError, rushlight.OutOfMemoryError):
        raise
    except refusals:
        return False
    return True


def touch(tensor: rushlight.Tensor) -> None:
    """Reads the elements, or the first and last of a great many, for the sanitizer to see."""
    if tensor.is_meta or tensor.numel() == 0:
        return
    tensor = tensor.detach()
    if tensor.layout == rushlight.strided and not tensor.is_quantized:
        for corner in 0, -1:
            tensor[(corner,) * tensor.dim()].clone()
    if tensor.numel() <= MOST_TOUCHED:
        (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).clone()


def _mutator(kinds: Pieces) -> Callable[[bytes, int, int], bytes]:
    """Mostly replaces a piece by another that matches the same pattern, or adds or drops one."""
    compiled = [(re.compile(pattern, re.DOTALL), others) for pattern, others in kinds.items()]

    def mutate(data: bytes, room: int, seed: int) -> bytes:
        draw = random.Random(seed)
        pattern, others = draw.choice(compiled)
        pieces = list(pattern.finditer(data))
        if not pieces or draw.random() < 0.25:
            return atheris.Mutate(data, room)
        old, new = draw.choice(pieces), draw.choice(pieces)[0]
        if others and draw.random() < 0.5:
            new = draw.choice(others)
        new = draw.choices([new, new + old[0], b""], [6, 1, 1])[0]
        return (data[: old.start()] + new + data[old.end() :])[:room]

    return mutate


def run(fuzz: Callable[[bytes], None], pieces: Pieces) -> None:
    def hang(*_: object) -> None:
        raise HangError

    def timed(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)
        fuzz(data)
        signal.setitimer(signal.ITIMER_PROF, 0)

    warnings.simplefilter("ignore")
    rushlight.set_num_threads(1)
    signal.signal(signal.SIGPROF, hang)
    atheris.Setup(sys.argv, timed, custom_mutator=_mutator(pieces))
    atheris.Fuzz()
