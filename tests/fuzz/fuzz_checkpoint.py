"""Loads a checkpoint, and reads its tensors. The input is a list of records, or else the file."""

import io
import pickle
from typing import Any

import atheris

with atheris.instrument_imports(include=["rushlight.serialization", "rushlight._utils"]):
    import rushlight
    from rushlight import serialization

import harness
import records

REFUSALS = RuntimeError, pickle.UnpicklingError, EOFError, ValueError


def touch_all(value: Any) -> None:
    pending, seen = [value], {}
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, rushlight.Tensor):
            harness.touch(part)
        elif isinstance(part, dict):
            pending += dict.values(part)
        elif isinstance(part, list | tuple | set | frozenset):
            pending += part


def fuzz(data: bytes) -> None:
    file = records.zipped(data) if data.startswith(records.MARK) else data
    if not harness.is_accepted(lambda: touch_all(rushlight.load(io.BytesIO(file))), REFUSALS):
        survey = serialization.get_unsafe_globals_in_checkpoint
        harness.is_accepted(lambda: survey(io.BytesIO(file)), REFUSALS)


if __name__ == "__main__":
    harness.run(fuzz, harness.PICKLE_PIECES)
