"""Devices, steps and pending graphs, also under the names that PyTorch/XLA gave them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import _lazy

DeviceLike = rushlight.device | str | None


class _Step(threading.local):
    def __init__(self) -> None:
        self.closures: list[Callable[[], object]] = []


current_step = _Step()


def resolved(name: DeviceLike) -> rushlight.device:
    """Nothing, or an empty name, stands for this thread's default device."""
    found: rushlight.device = _lazy.resolve(rushlight.device(name or "xla"))
    return found


def device(index: int | None = None) -> rushlight.device:
    return resolved(None if index is None else f"xla:{index}")


def devices() -> list[rushlight.device]:
    return [device(index) for index in range(len(_lazy.device_names()))]


def real_devices() -> list[str]:
    return list(_lazy.device_names())


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends a step: starts all pending work in the background, then runs the step's closures."""
    _xla_step_marker("", [], wait)
    closures, current_step.closures = current_step.closures, []
    for closure in closures:
        closure()


def is_xla_tensor(tensor: Tensor) -> bool:
    return tensor.device.type in ("xla", "lazy")


def _checked(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or not is_xla_tensor(tensor):
        found = f"one on {tensor.device}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise RuntimeError(f"expected a tensor on an xla device, but got {found}")
    return tensor


def _moved(tensor: Tensor, target: rushlight.device | str) -> Tensor:
    return tensor.detach().to(target, copy=True).requires_grad_(tensor.requires_grad)


def _xla_tensors_from_aten(
    tensors: Sequence[Tensor], devices: Sequence[DeviceLike]
) -> list[Tensor]:
    if len(tensors) != len(devices):
        raise ValueError(f"got {len(tensors)} tensors, but {len(devices)} devices")
    return [_moved(x, resolved(name)) for x, name in zip(tensors, devices, strict=True)]


def _xla_get_cpu_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    _lazy.sync([x for x in tensors if is_xla_tensor(x)])
    return [_moved(x, "cpu") if is_xla_tensor(x) else x for x in tensors]


def _get_xla_tensors_text(tensors: Sequence[Tensor]) -> str:
    return str(_lazy.pending_graph(list(tensors)))


def _get_xla_tensors_dot(tensors: Sequence[Tensor]) -> str:
    return str(_lazy.pending_graph(list(tensors)).to_dot())


def _xla_get_tensor_id(tensor: Tensor) -> int:
    return id(_checked(tensor))


def _xla_get_tensor_view_alias_id(tensor: Tensor) -> int:
    return int(_checked(tensor).untyped_storage()._cdata)


def _get_xla_tensor_dimension_size(tensor: Tensor, dim: int) -> Tensor:
    return rushlight.full((), _checked(tensor).size(dim), device=tensor.device)


def _xla_sync_multi(
    tensors: Sequence[Tensor],
    devices: Sequence[str] = (),
    wait: bool = True,
    sync_xla_data: bool = True,
) -> None:
    _lazy.sync(list(tensors))
    if wait:
        _lazy.wait()


def _xla_sync_live_tensors(
    device: DeviceLike = "", devices: Sequence[str] = (), wait: bool = True
) -> None:
    for each in [device] if device else _xla_get_devices():
        _lazy.sync_live_tensors(resolved(each))
    if wait:
        _lazy.wait()


def _xla_step_marker(
    device: DeviceLike = "",
    devices: Sequence[str] = (),
    wait: bool = True,
    reset_scope: bool = True,
) -> None:
    _lazy.count("MarkStep", 1)
    _xla_sync_live_tensors(device, devices, wait)


def _xla_wait_device_ops(devices: Sequence[str] = ()) -> None:
    """All devices share one queue, so this waits for them all."""
    for each in devices:
        resolved(each)
    _lazy.wait()


def _xla_get_devices() -> list[str]:
    return [str(each) for each in devices()]


def _xla_get_all_devices() -> list[str]:
    from rushlight.xla.runtime import global_device_count

    return [f"xla:{index}" for index in range(global_device_count())]


def _xla_real_devices(devices: Sequence[DeviceLike] | None = None) -> list[str]:
    names = real_devices()
    return names if devices is None else [names[resolved(each).index or 0] for each in devices]


def _xla_get_default_device() -> str:
    return str(device())


def _xla_set_default_device(device: DeviceLike) -> str:
    """Returns the one before."""
    before = _xla_get_default_device()
    _lazy.set_default_index(resolved(device))
    return before


def _xla_set_rng_seed(seed: int = 101, device: DeviceLike = "") -> None:
    seeds = _lazy.rng_seeds()
    seeds[resolved(device).index or 0] = seed % 2**64
    _lazy.set_rng_seeds(seeds)


def _xla_get_rng_seed(device: DeviceLike = "") -> int:
    return int(_lazy.rng_seeds()[resolved(device).index or 0])


def _xla_tensors_report(nodes_threshold: int = 100, device: DeviceLike = "") -> str:
    parts = []
    for each in [device] if device else _xla_get_devices():
        for tensor in _lazy.live_tensors(resolved(each)):
            if (size := _lazy.pending_size(tensor)) > nodes_threshold:
                facts = f"shape={tuple(tensor.shape)}, dtype={tensor.dtype}, device={each}"
                parts.append(f"Tensor: {facts}, ir_nodes={size}\n{_get_xla_tensors_text([tensor])}")
    return "\n".join(parts)


def _xla_memory_info(device: DeviceLike = "") -> dict[str, Any]:
    free, total = _lazy.memory_info(resolved(device))
    return {
        "kb_free": free // 1024,
        "kb_total": total // 1024,
        "bytes_used": total - free,
        "bytes_limit": total,
    }


def _prepare_to_exit() -> None:
    """Finishes the work that has been started. What is only recorded is dropped."""
    _lazy.wait()
