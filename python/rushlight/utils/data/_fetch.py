"""Reads one batch from a dataset, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import rushlight
from rushlight.utils.data._utils.collate import default_collate
from rushlight.utils.data.dataset import IterableDataset, Subset, TensorDataset, get_items
from rushlight.utils.data.sampler import batched


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which worker this process is; None in the main process."""
    return worker_info


def _gathered(dataset: Any, indices: Any) -> list[Any] | None:
    """A collated batch of a TensorDataset by one gather per tensor; None for other datasets."""
    layers = []
    while type(dataset) is Subset:
        layers.append(dataset.indices)
        dataset = dataset.dataset
    if type(dataset) is not TensorDataset or any(x.is_sparse for x in dataset.tensors):
        return None
    for layer in layers:
        indices = [layer[index] for index in indices]
    if set(map(type, indices)) != {int}:
        return None
    rows = rushlight.tensor(indices)
    return [tensor[rows].contiguous() for tensor in dataset.tensors]


class Fetcher:
    def __init__(
        self,
        dataset: Any,
        collate: Callable[[Any], Any],
        is_batched: bool,
        batch_size: Any,
        drop_last: bool,
    ) -> None:
        self.dataset, self.collate, self.is_batched = dataset, collate, is_batched
        self.batch_size, self.drop_last = batch_size, drop_last
        self.stream: Iterator[Any] | None = None

    def start_epoch(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(self.dataset)
            if self.is_batched:
                self.stream = batched(self.stream, self.batch_size, self.drop_last)

    def fetch(self, key: Any) -> Any:
        """The batch for an index or a list of them. A stream ignores it, and may StopIteration."""
        if self.stream is not None:
            return self.collate(next(self.stream))
        if not self.is_batched:
            return self.collate(self.dataset[key])
        batch = _gathered(self.dataset, key) if self.collate is default_collate else None
        return batch or self.collate(get_items(self.dataset, key))
