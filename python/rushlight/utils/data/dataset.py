"""Collections of samples, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import rushlight
from rushlight import Tensor

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples by key. Define `__getitem__`, usually `__len__`, and optionally `__getitems__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """A stream of samples. Each worker iterates its own copy: see `get_worker_info`."""

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ChainDataset([self, other])


def get_items(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    if batched := getattr(dataset, "__getitems__", None):
        return batched(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(lengths := [tensor.size(0) for tensor in tensors])) > 1:
            raise AssertionError(f"TensorDataset: the tensors' lengths differ: {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """Datasets side by side: a sample is a tuple, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = list(map(len, args or kwargs.values()))
        if bool(args) == bool(kwargs) or len(set(lengths)) > 1:
            raise ValueError(f"StackDataset: give one length, all named or none; got {lengths}")
        self.datasets: Any = args or kwargs
        self._length = lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[Sample]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise AssertionError("ConcatDataset needs one or more datasets that can be indexed")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, idx: int) -> Sample:
        if idx < -len(self):
            raise ValueError(f"index {idx} is out of range for {len(self)} samples")
        idx = idx + len(self) if idx < 0 else idx
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]


class ChainDataset(IterableDataset[Any]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[Sample]):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> Sample:
        if isinstance(idx, list):
            return self.dataset[[self.indices[position] for position in idx]]
        return self.dataset[self.indices[idx]]

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:  # A subclass transforms its samples.
            return [self[position] for position in indices]
        return get_items(self.dataset, [self.indices[position] for position in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Any = None
) -> list[Subset[Any]]:
    """Disjoint random subsets, of the given lengths or fractions."""
    total, counts = len(dataset), list(map(int, lengths))
    if min(lengths) < 0:
        raise ValueError(f"random_split: a length is negative: {lengths}")
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != total:
        raise ValueError(f"random_split: {lengths} add up neither to 1 nor to {total} samples")
    order = rushlight.randperm(total, generator=generator)
    return [Subset(dataset, part.tolist()) for part in order.split(counts)]
