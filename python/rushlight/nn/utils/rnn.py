"""Batches of sequences of different lengths: padded, or packed with no padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def _cast_to(dtype: rushlight.dtype) -> Callable[[PackedSequence], PackedSequence]:
    return lambda sequence: sequence.to(dtype)


class PackedSequence(_Fields):
    """Step after step, the rows of the sequences still running, longest sequence first."""

    __slots__ = ()
    __annotations__ = _Fields.__annotations__  # For jit.script.

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """`batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    is_cuda = False
    double, float, half = map(_cast_to, (rushlight.double, rushlight.float, rushlight.half))
    long, int = map(_cast_to, (rushlight.long, rushlight.int))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("pad_sequence: the list of sequences is empty")
    lengths, padded = [sequence.size(0) for sequence in sequences], []
    # In a trace, Python's `max` would pick the sequence that is the longest in the example.
    longest: Any = rushlight.tensor(lengths).max() if rushlight.jit.is_tracing() else max(lengths)
    for sequence in sequences:
        sequence = sequence.to(sequences[0].dtype)
        filler = sequence.new_full((longest - sequence.size(0), *sequence.shape[1:]), padding_value)
        padded.append(rushlight.cat([sequence, filler][:: 1 if padding_side == "right" else -1]))
    return rushlight.stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    lengths = rushlight.as_tensor(lengths, dtype=rushlight.int64)
    input = input.transpose(0, 1) if batch_first else input
    steps, batch = input.shape[:2]
    if lengths.shape != (batch,) or not batch or lengths.min() < 1 or lengths.max() > steps:
        raise RuntimeError(f"expected {batch} lengths from 1 to {steps}, got {lengths.tolist()}")
    order = inverse = None
    if not enforce_sorted:
        lengths, order = lengths.sort(descending=True, stable=True)
        input, inverse = input.index_select(1, order), order.argsort()
    elif (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError(
            f"lengths must not increase, unless enforce_sorted=False: {lengths.tolist()}"
        )
    running = rushlight.arange(lengths[0])[:, None] < lengths
    return PackedSequence(input[: running.size(0)][running], running.sum(1), order, inverse)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch in its original order, and the lengths."""
    data, sizes, _, inverse = sequence
    steps = sizes.size(0) if total_length is None else total_length
    if steps < sizes.size(0):
        raise ValueError(f"total_length {steps} is less than the longest sequence, {len(sizes)}")
    batch: Any = sizes[0]
    running = rushlight.arange(batch) < sizes[:, None]
    padded = data.new_full((steps, running.size(1), *data.shape[1:]), padding_value)
    padded, lengths = padded.index_put(running.nonzero(as_tuple=True), data), running.sum(0)
    if inverse is not None:
        padded, lengths = padded.index_select(1, inverse), lengths[inverse]
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [sequence.size(0) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
