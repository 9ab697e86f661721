"""DataLoader: batches of a dataset, in a sampler's order, fetched here or by worker processes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic

from rushlight._C import _observers
from rushlight.utils.data._fetch import Fetcher, get_worker_info
from rushlight.utils.data._utils.collate import default_collate, default_convert
from rushlight.utils.data.dataset import IterableDataset, Sample
from rushlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    count_batches,
    draw_seed,
)

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


def _refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise ValueError(f"DataLoader: {reason}")


class DataLoader(Generic[Sample]):
    """`pin_memory` speeds copies to an accelerator; with none to copy to, it has no effect."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_order = shuffle or sampler is not None
        for_workers = prefetch_factor is not None or persistent_workers or multiprocessing_context
        _refuse_if(min(num_workers, timeout) < 0, f"{num_workers=} or {timeout=} is negative")
        _refuse_if(
            prefetch_factor is not None and prefetch_factor < 1, f"{prefetch_factor=} is below 1"
        )
        _refuse_if(for_workers and not num_workers, "options for workers need num_workers > 0")
        _refuse_if(shuffle and sampler is not None, "give shuffle or a sampler, not both")
        _refuse_if(batch_size is None and drop_last, "drop_last needs a batch_size")
        _refuse_if(
            is_stream and (has_order or batch_sampler is not None),
            "an IterableDataset has its own order, and takes no shuffle or sampler",
        )
        _refuse_if(
            batch_sampler is not None and (has_order or drop_last or batch_size != 1),
            "batch_sampler excludes batch_size, shuffle, sampler and drop_last",
        )
        if is_stream:
            sampler = _Endless()
        elif sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self._pool: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_if(name in _FIXED and "_pool" in vars(self), f"{name} cannot change after __init__")
        super().__setattr__(name, value)

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._index_sampler)

    def __iter__(self) -> _BaseDataLoaderIter:
        return _BaseDataLoaderIter(self)


class _Endless:
    """The keys of a stream, which ends by itself."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _BaseDataLoaderIter:
    """One epoch."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._keys, self._pool = loader, iter(loader._index_sampler), loader._pool
        batching = loader.batch_sampler is not None, loader.batch_size, loader.drop_last
        self._fetcher = Fetcher(loader.dataset, loader.collate_fn, *batching)
        if self._pool is None or not self._pool.close.alive:
            # Drawn even with no workers to seed, so that later draws are PyTorch's.
            seed = draw_seed(loader.generator)
            if not loader.num_workers:
                self._fetcher.start_epoch()
                return
            from rushlight.utils.data._workers import WorkerPool

            self._pool = WorkerPool(loader, self._fetcher, seed)
            loader._pool = self._pool if loader.persistent_workers else None
        self._pool.start_epoch(self._keys)

    def __iter__(self) -> _BaseDataLoaderIter:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not _observers.is_watched():
            return self._next_batch()
        kind = "SingleProcess" if self._pool is None else "MultiProcessing"
        with _observers.Range(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"):
            return self._next_batch()

    def _next_batch(self) -> Any:
        return self._fetcher.fetch(next(self._keys)) if self._pool is None else next(self._pool)
