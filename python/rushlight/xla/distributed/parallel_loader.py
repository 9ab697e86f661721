"""Loaders that put each batch on a device, and end a step between batches."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from rushlight.xla import _device
from rushlight.xla._device import DeviceLike
from rushlight.xla.core import xla_model


class ParallelLoader:
    """Deals one pass over a loader out to several devices. A round that is not full is dropped.

    A step runs in the background while the next batch loads, so the options for prefetching have
    nothing to govern.
    """

    def __init__(
        self,
        cpu_loader: Any,
        devices: Sequence[DeviceLike],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        **prefetching: object,
    ) -> None:
        if batches_per_execution < 1:
            raise ValueError(
                f"batches_per_execution must be 1 or more, not {batches_per_execution}"
            )
        self._loader, self._batches_per_execution = cpu_loader, batches_per_execution
        self._waiting: dict[str, deque[Any]] = {str(_device.resolved(x)): deque() for x in devices}
        self._rounds = zip(*[iter(cpu_loader)] * len(self._waiting), strict=False)
        # Each device's loader may be read by a thread of its own.
        self._dealing = threading.Lock()

    def per_device_loader(self, device: DeviceLike) -> PerDeviceLoader:
        return PerDeviceLoader(self, str(_device.resolved(device)))

    def per_device_samples(self) -> int:
        return len(self._loader) // len(self._waiting)

    def next_item(self, device: str) -> Any:
        with self._dealing:
            if not self._waiting[device]:
                for queue, batch in zip(self._waiting.values(), next(self._rounds), strict=True):
                    queue.append(batch)
            batch = self._waiting[device].popleft()
        return xla_model.send_cpu_data_to_device(batch, device)

    def close(self) -> None:
        self._rounds = zip((), strict=True)
        for queue in self._waiting.values():
            queue.clear()


class PerDeviceLoader(Iterator[Any]):
    def __init__(self, loader: ParallelLoader, device: str) -> None:
        self._loader, self._device, self._given = loader, device, 0

    def __len__(self) -> int:
        return self._loader.per_device_samples()

    def __next__(self) -> Any:
        ends_step = self._given % self._loader._batches_per_execution == 0
        if ends_step:
            xla_model.mark_step()
        try:
            batch = self._loader.next_item(self._device)
        except StopIteration:
            if not ends_step:
                xla_model.mark_step()
            raise
        self._given += 1
        return batch


class MpDeviceLoader:
    """Wraps a DataLoader for one device, for any number of epochs."""

    def __init__(self, loader: Any, device: DeviceLike, **options: Any) -> None:
        self._loader, self._device, self._options = loader, device, options

    def __iter__(self) -> PerDeviceLoader:
        dealer = ParallelLoader(self._loader, [self._device], **self._options)
        return dealer.per_device_loader(self._device)

    def __len__(self) -> int:
        return len(self._loader)
