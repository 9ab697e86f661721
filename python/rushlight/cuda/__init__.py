"""What programs ask about CUDA. Rushlight runs on the CPU, so there is never a device."""

from collections.abc import Iterable
from typing import NoReturn

from rushlight._C import OutOfMemoryError as OutOfMemoryError
from rushlight._missing import missing_names as _missing_names
from rushlight._other_paths import add_paths as _add_paths
from rushlight.cuda import amp as amp


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def is_initialized() -> bool:
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def is_current_stream_capturing() -> bool:
    return False


def manual_seed(seed: int) -> None:
    """Seeds every CUDA device, of which there are none."""


def empty_cache() -> None:
    """Frees the cache of every CUDA device, of which there are none."""


def memory_allocated(device: object = None) -> int:
    return 0


def get_rng_state_all() -> list[object]:
    return []


def set_rng_state_all(new_states: Iterable[object]) -> None:
    for state in new_states:
        set_rng_state(state)


def seed() -> None:
    """Seeds every CUDA device at random, of which there are none."""


def memory_stats(device: object = None) -> dict[str, int]:
    return {}


def get_arch_list() -> list[str]:
    return []


def _needs_device(*args: object, **kwargs: object) -> NoReturn:
    # AssertionError is what PyTorch's CPU build raises, and so what programs catch.
    raise AssertionError("Rushlight has no CUDA device: ask torch.cuda.is_available() first")


manual_seed_all, seed_all, is_tf32_supported = manual_seed, seed, is_available
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
current_device = set_device = synchronize = init = current_stream = mem_get_info = _needs_device
get_device_name = get_device_properties = get_device_capability = _needs_device
get_rng_state = set_rng_state = initial_seed = ipc_collect = reset_peak_memory_stats = _needs_device

_add_paths(__name__, "memory random", __name__)

__getattr__ = _missing_names(__name__)
