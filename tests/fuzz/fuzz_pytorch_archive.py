"""Loads one of PyTorch's saved modules, reads its tensors and saves it. The input lists records."""

import io

import atheris

with atheris.instrument_imports(include=["rushlight.jit", "rushlight.serialization"]):
    import rushlight
    import rushlight.jit._pytorch_archive

import harness
import records

TEXT_PIECES = [
    rb"(?<=torch\.)\w+(?=\()",
    rb"(?<=[ (\[])[\w.]+(?=[,)\]\n])",
    rb"(?<=[ (\[])(?:[\w.]*\([^()\n]*\)|\[[^\[\]\n]*\]|[\w.]+)(?=[,)\]\n])",
    rb"(?<=\n)    [^\n]*\n",
    rb"[A-Za-z_]\w+",
]


def load_and_use(file: bytes) -> None:
    module = rushlight.jit.load(io.BytesIO(file))
    for tensor in *module.parameters(), *module.buffers():
        harness.touch(tensor)
    module.save_to_buffer()


def fuzz(data: bytes) -> None:
    harness.is_accepted(lambda: load_and_use(records.zipped(data)), (RuntimeError,))


if __name__ == "__main__":
    harness.run(fuzz, [harness.PICKLE_PIECE, *TEXT_PIECES])
