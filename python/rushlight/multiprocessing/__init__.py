"""The standard library's multiprocessing, with tensors passed between processes by sharing."""

import multiprocessing as _standard
import resource as _resource
from multiprocessing import *  # noqa: F403

from rushlight.multiprocessing import reductions
from rushlight.multiprocessing.reductions import init_reductions
from rushlight.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "init_reductions",
    "reductions",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _standard.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Memory is always passed by descriptor, since named files outlive a process that is killed.

    Programs ask for "file_system" to escape the limit on descriptors, so it lifts that limit.
    """
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        choices = sorted(get_all_sharing_strategies())
        raise AssertionError(f"the sharing strategy must be one of {choices}, not {new_strategy!r}")
    _strategy = new_strategy
    if new_strategy == "file_system":
        _, most = _resource.getrlimit(_resource.RLIMIT_NOFILE)
        _resource.setrlimit(_resource.RLIMIT_NOFILE, (most, most))
