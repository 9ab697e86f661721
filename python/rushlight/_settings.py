"""Settings that apply to a whole program."""

from __future__ import annotations

import os
from _thread import _local

from rushlight import _C

__all__ = [
    "are_deterministic_algorithms_enabled",
    "get_deterministic_debug_mode",
    "get_float32_matmul_precision",
    "get_num_interop_threads",
    "is_deterministic_algorithms_warn_only_enabled",
    "set_default_device",
    "set_deterministic_debug_mode",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_num_interop_threads",
    "use_deterministic_algorithms",
]

# These permit less precision or demand repeatable results. Kernels always give full precision and
# the same bits, so the settings are only remembered.
_deterministic = (False, False)
_matmul_precision = "highest"
_interop_threads = 1


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    global _deterministic
    _deterministic = (mode, warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic[0]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _deterministic[1]


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    levels = {0: 0, 1: 1, 2: 2, "default": 0, "warn": 1, "error": 2}
    if debug_mode not in levels:
        raise RuntimeError(f"the debug mode must be one of {[*levels]}, not {debug_mode!r}")
    use_deterministic_algorithms(levels[debug_mode] > 0, warn_only=levels[debug_mode] == 1)


def get_deterministic_debug_mode() -> int:
    is_enabled, only_warns = _deterministic
    return 2 - only_warns if is_enabled else 0


def set_flush_denormal(mode: bool) -> bool:
    """Tells whether the mode could be set: kernels always keep denormals."""
    return not mode


def set_float32_matmul_precision(precision: str) -> None:
    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        raise RuntimeError(f"the precision must be highest, high or medium, not {precision!r}")
    _matmul_precision = precision


def get_float32_matmul_precision() -> str:
    return _matmul_precision


def set_num_interop_threads(count: int) -> None:
    """An upper bound. Operators never run side by side, so any bound is met."""
    global _interop_threads
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads: expected a positive number, got {count}")
    _interop_threads = count


def get_num_interop_threads() -> int:
    return _interop_threads


def set_default_device(device: _C.device | str | None) -> None:
    _C._set_default_device(_C.device(device or "cpu"))


_thread = _local()


def _enter_device(device: _C.device) -> _C.device:
    vars(_thread).setdefault("outer_devices", []).append(_C.get_default_device())
    _C._set_default_device(device)
    return device


def _exit_device(device: _C.device, *exception: object) -> None:
    _C._set_default_device(_thread.outer_devices.pop())


_C.device.__enter__ = _enter_device
_C.device.__exit__ = _exit_device

if _target := os.environ.get("RUSHLIGHT_SIMD"):
    _C._set_simd_target(_target)
