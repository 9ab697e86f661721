"""Sharing a dataset among processes."""

from collections.abc import Iterator, Sized

import rushlight
from rushlight.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Deals the indices out to the ranks, wrapping round so that all get the same number."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = rushlight.distributed.get_world_size()
        if rank is None:
            rank = rushlight.distributed.get_rank()
        if not 0 <= rank < num_replicas:
            raise ValueError(f"the rank must be from 0 to {num_replicas - 1}, not {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (0 if drop_last else num_replicas - 1)) // num_replicas
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        generator = rushlight.Generator().manual_seed(self.seed + self.epoch)
        order = (
            rushlight.randperm(count, generator=generator).tolist()
            if self.shuffle
            else range(count)
        )
        return (order[i % count] for i in range(self.rank, self.total_size, self.num_replicas))
