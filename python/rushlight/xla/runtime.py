"""Which devices there are, and where this process stands among the others."""

from __future__ import annotations

import os
import sys

from rushlight._missing import missing_names as _missing_names
from rushlight.xla import _device


def _from_group(question: str, variable: str, default: int) -> int:
    distributed = sys.modules.get("rushlight.distributed")
    if distributed is not None and distributed.is_initialized():
        return int(getattr(distributed, question)())
    from_mpiexec = os.environ.get("PMI_" + variable.removeprefix("WORLD_"), default)
    return int(os.environ.get(variable, from_mpiexec))


def world_size() -> int:
    return _from_group("get_world_size", "WORLD_SIZE", 1)


def global_ordinal() -> int:
    return _from_group("get_rank", "RANK", 0)


def local_ordinal() -> int:
    return int(os.environ.get("LOCAL_RANK", global_ordinal()))


def local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", world_size()))


def addressable_device_count() -> int:
    return len(_device.real_devices())


def local_device_count() -> int:
    return local_process_count() * addressable_device_count()


def global_device_count() -> int:
    return world_size() * addressable_device_count()


def device_type() -> str:
    """Such as "CPU"."""
    return _device.real_devices()[0].partition(":")[0]


def is_spmd() -> bool:
    return False


process_count, process_index = world_size, global_ordinal
global_runtime_device_count = global_device_count
addressable_runtime_device_count = addressable_device_count

__getattr__ = _missing_names(__name__)
