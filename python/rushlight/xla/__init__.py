"""The lazy device, standing in for `torch_xla`.

Operators on its tensors are recorded, and run when a value is needed or the step ends.
"""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import rushlight
from rushlight._missing import missing_names as _missing_names
from rushlight.xla import _XLAC as _XLAC
from rushlight.xla import _device
from rushlight.xla._device import device, devices, real_devices, sync
from rushlight.xla._pjrt import use_native, use_plugin

__all__ = [
    "compile",
    "device",
    "device_count",
    "devices",
    "launch",
    "manual_seed",
    "real_devices",
    "step",
    "sync",
    "use_native",
    "use_plugin",
]
__version__ = rushlight.__version__


def device_count() -> int:
    return len(devices())


def manual_seed(seed: int, device: Any = None) -> None:
    _device._xla_set_rng_seed(seed, device)


@contextlib.contextmanager
def step() -> Iterator[None]:
    """Makes a block, or each call of a decorated function, one step of its own."""
    sync()
    try:
        yield
    finally:
        sync()


def compile(f: Callable[..., Any] | None = None, *hints: object, **named_hints: object) -> Any:
    return step() if f is None else step()(f)


def launch(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Calls `fn(index, *args)` in one process for each device."""
    from rushlight.xla.distributed.xla_multiprocessing import spawn

    spawn(fn, args, 1 if debug_single_process else None, start_method=start_method)


atexit.register(_device._prepare_to_exit)
if os.environ.get("PJRT_DEVICE") or os.environ.get("RUSHLIGHT_PJRT_PLUGIN"):
    use_plugin()

__getattr__ = _missing_names(__name__, "amp core debug distributed runtime service stablehlo utils")
