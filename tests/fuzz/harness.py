"""What the Python fuzzers share. An exception that leaves a fuzzer is a finding."""

import random
import re
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

import atheris

import rushlight

# Of processor time, so that a busy machine reports no hangs.
SECONDS_PER_INPUT = 20
MOST_TOUCHED = 4096
# Of a pickle: a global, a short string, a use of the memo, a number, or an opcode without argument.
PICKLE_PIECE = (
    rb"c[\w.]+\n\w+\n|X.\0\0\0[\w.]*?(?=[q\x94])|[hqK].|M..|J....|[()\]}NQRabestu\x85-\x89]"
)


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


def _mutator(patterns: list[bytes]) -> Callable[[bytes, int, int], bytes]:
    """Mostly replaces a piece by another that matches the same pattern, or adds or drops one."""
    compiled = [re.compile(pattern, re.DOTALL) for pattern in patterns]

    def mutate(data: bytes, room: int, seed: int) -> bytes:
        draw = random.Random(seed)
        pieces = list(draw.choice(compiled).finditer(data))
        if not pieces or draw.random() < 0.25:
            return atheris.Mutate(data, room)
        old, new = draw.choice(pieces), draw.choice(pieces)[0]
        new = draw.choices([new, new + old[0], b""], [6, 1, 1])[0]
        return (data[: old.start()] + new + data[old.end() :])[:room]

    return mutate


def run(fuzz: Callable[[bytes], None], patterns: list[bytes]) -> None:
    def hang(*_: object) -> None:
        raise HangError

    def timed(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)
        fuzz(data)
        signal.setitimer(signal.ITIMER_PROF, 0)

    warnings.simplefilter("ignore")
    rushlight.set_num_threads(1)
    signal.signal(signal.SIGPROF, hang)
    atheris.Setup(sys.argv, timed, custom_mutator=_mutator(patterns))
    atheris.Fuzz()
