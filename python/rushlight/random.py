"""Seeding the default generator, and saving and restoring its state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import SupportsInt

from rushlight._C import Generator, Tensor, _lazy, default_generator
from rushlight._missing import missing_names as _missing_names

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: SupportsInt) -> Generator:
    """Restarts the default generator, which then gives PyTorch's numbers for that seed."""
    default_generator.manual_seed(int(seed))
    _lazy.set_rng_seeds([initial_seed()] * len(_lazy.rng_seeds()))
    return default_generator


def seed() -> int:
    """Seeds the default generator from the operating system, and returns the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state as bytes, which PyTorch can restore too."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


def _all_states() -> tuple[Tensor, list[int]]:
    return get_rng_state(), _lazy.rng_seeds()


def _set_all_states(states: tuple[Tensor, list[int]]) -> None:
    set_rng_state(states[0])
    _lazy.set_rng_seeds(states[1])


@contextmanager
def fork_rng(
    devices: Iterable[object] | None = None,
    enabled: bool = True,
    _caller: str = "fork_rng",
    _devices_kw: str = "devices",
    device_type: str | None = None,
) -> Iterator[None]:
    """Undoes the block's draws, on the CPU and on the lazy devices, when it ends."""
    saved = _all_states() if enabled else None
    try:
        yield
    finally:
        if saved is not None:
            _set_all_states(saved)


__getattr__ = _missing_names(__name__)
