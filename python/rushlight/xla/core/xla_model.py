"""Steps on the lazy device, saving, and the collectives."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._missing import missing_name as _missing_name
from rushlight.utils._pytree import tree_flatten, tree_map_only
from rushlight.xla import _device, runtime
from rushlight.xla._device import DeviceLike, is_xla_tensor

mark_step = _device.sync
wait_device_ops = _device._xla_wait_device_ops
xla_real_devices = _device._xla_real_devices
get_memory_info = _device._xla_memory_info
get_rng_state, set_rng_state = _device._xla_get_rng_seed, _device._xla_set_rng_seed
get_ordinal, get_local_ordinal = runtime.global_ordinal, runtime.local_ordinal
xrt_world_size = runtime.world_size


def xla_device(n: int | None = None, devkind: str | None = None) -> rushlight.device:
    """Device `n`, which becomes this thread's default, or else that default."""
    if devkind is not None and not get_xla_supported_devices(devkind):
        raise RuntimeError(f"there is no {devkind} device: the devices are {xla_real_devices()}")
    _device._xla_set_default_device(chosen := _device.device(n))
    return chosen


def xla_device_hw(device: DeviceLike) -> str:
    return xla_real_devices([device])[0].partition(":")[0]


def get_xla_supported_devices(
    devkind: str | None = None, max_devices: int | None = None
) -> list[str]:
    names = _device._xla_get_devices()
    return [name for name in names if devkind in (None, xla_device_hw(name))][:max_devices]


def is_master_ordinal(local: bool = True) -> bool:
    return (get_local_ordinal() if local else get_ordinal()) == 0


def master_print(*args: object, fd: Any = None, local: bool = False, flush: bool = False) -> None:
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def add_step_closure(
    closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False
) -> None:
    """Calls it once the step has ended, when reading a tensor no longer cuts the graph in two."""
    _device.current_step.closures.append(functools.partial(closure, *args))


def unlazy(tensors: Sequence[Tensor]) -> None:
    _device._xla_sync_multi(tensors)


def optimizer_step(
    optimizer: Any,
    barrier: bool = False,
    optimizer_args: dict[str, Any] | None = None,
    groups: list[list[int]] | None = None,
    pin_layout: bool = True,
) -> Any:
    """Averages the gradients over the replicas and steps. With `barrier`, it ends the step too."""
    if runtime.world_size() > 1:
        __getattr__("reduce_gradients")(optimizer, groups=groups)
    loss = optimizer.step(**optimizer_args or {})
    if barrier:
        mark_step()
    return loss


def send_cpu_data_to_device(datas: Any, device: DeviceLike) -> Any:
    target = _device.resolved(device)
    return tree_map_only(Tensor, lambda x: x.to(target), datas)


def _on_cpu(data: Any) -> Any:
    leaves = tree_flatten(data)[0]
    tensors = {id(x): x for x in leaves if isinstance(x, Tensor) and is_xla_tensor(x)}
    copies = dict(zip(tensors, _device._xla_get_cpu_tensors([*tensors.values()]), strict=True))
    converted = tree_map_only(Tensor, lambda x: copies.get(id(x), x), data)
    if hasattr(data, "_metadata"):
        converted._metadata = data._metadata
    return converted


def save(
    data: Any, file_or_path: Any, master_only: bool = True, global_master: bool = False
) -> None:
    """Saves with every tensor on the CPU, so that loading needs no device."""
    # Every replica computes the values, since that may take collectives.
    converted = _on_cpu(data)
    if not master_only or is_master_ordinal(local=not global_master):
        rushlight.save(converted, file_or_path)


class RateTracker:
    """Counts items per second, since the start and smoothed over the latest ones."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._smoothing = 0.4 if smooth_factor is None else smooth_factor
        self._start = self._last = time.perf_counter()
        self._total = self._recent = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        self._total += count
        self._recent += count

    def rate(self) -> float:
        now = time.perf_counter()
        latest = self._recent / (now - self._last)
        earlier = latest if self._rate is None else self._rate
        self._rate = self._smoothing * earlier + (1 - self._smoothing) * latest
        self._last, self._recent = now, 0.0
        return self._rate

    def global_rate(self) -> float:
        return self._total / (time.perf_counter() - self._start)


def __getattr__(name: str) -> Any:
    """The collectives load on first use, with the library that they need."""
    if not name.startswith("_"):
        collectives = import_module("rushlight.xla.core.collectives")
        if name in collectives.__all__:
            return getattr(collectives, name)
    return _missing_name(__name__, name)
