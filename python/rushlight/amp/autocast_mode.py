"""Regions in which products run in a half type."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

from rushlight import _C, Tensor
from rushlight.autograd.grad_mode import _DecoratorContextManager

Function = Callable[..., Any]


def is_autocast_available(device_type: str) -> bool:
    if not isinstance(device_type, str):
        raise ValueError(f"device_type is a string such as 'cpu', got {device_type!r}")
    return bool(_C._is_autocast_available(device_type))


class autocast(_DecoratorContextManager):
    """Runs products and convolutions in `dtype`, and losses and factorisations in float32."""

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not is_autocast_available(device_type):
            raise RuntimeError(f"the device type {device_type!r} has no autocast")
        self.device = device_type
        self.fast_dtype = _C.get_autocast_dtype(device_type) if dtype is None else dtype
        if not isinstance(self.fast_dtype, _C.dtype):
            raise TypeError(f"autocast: dtype must be a dtype, got {dtype!r}")
        if enabled and device_type not in ("cpu", "xla"):
            warnings.warn(f"{device_type} is not available: autocast is disabled", stacklevel=2)
            enabled = False
        if enabled and self.fast_dtype not in (_C.bfloat16, _C.float16):
            message = f"autocast needs bfloat16 or float16, not {self.fast_dtype}: it is disabled"
            warnings.warn(message, stacklevel=2)
            enabled = False
        caches = _C.is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
        self._enabled, self._cache_enabled = bool(enabled), bool(caches)
        self._outer: tuple[tuple[bool, _C.dtype, bool], ...] = ()

    def _install(self, enabled: bool, dtype: _C.dtype, caches: bool) -> None:
        _C.set_autocast_enabled(self.device, enabled)
        _C.set_autocast_dtype(self.device, dtype)
        _C.set_autocast_cache_enabled(caches)

    def __enter__(self) -> Any:
        self._outer += (current_settings(self.device),)
        self._install(self._enabled, self.fast_dtype, self._cache_enabled)
        _C.autocast_increment_nesting()
        return self

    def __exit__(self, *exception: object) -> None:
        if _C.autocast_decrement_nesting() == 0:
            _C.clear_autocast_cache()
        self._install(*self._outer[-1])
        self._outer = self._outer[:-1]

    def clone(self) -> Any:
        return copy.copy(self)


def current_settings(device_type: str) -> tuple[bool, _C.dtype, bool]:
    enabled, dtype = _C.is_autocast_enabled(device_type), _C.get_autocast_dtype(device_type)
    return enabled, dtype, _C.is_autocast_cache_enabled()


def current_region(device_type: str = "cpu") -> autocast:
    """A region that brings back the settings of this moment."""
    enabled, dtype, caches = current_settings(device_type)
    return autocast(device_type, dtype, enabled, caches)


def _cast(value: Any, device_type: str, dtype: _C.dtype) -> Any:
    if isinstance(value, Tensor):
        is_eligible = value.is_floating_point() and value.dtype != _C.float64
        return value.to(dtype) if is_eligible and value.device.type == device_type else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast(item, device_type, dtype) for item in value)
    return value


def custom_fwd(
    fwd: Function | None = None, *, device_type: str, cast_inputs: _C.dtype | None = None
) -> Any:
    """Decorates a Function's forward. With `cast_inputs`, it runs in that dtype, autocast off."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled, ctx._dtype, _ = current_settings(device_type)
        ctx._fwd_used_autocast = enabled and cast_inputs is None
        if cast_inputs is None or not enabled:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Function | None = None, *, device_type: str) -> Any:
    """Decorates a Function's backward, which then runs with the autocast of its forward."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *args, **kwargs)

    return backward
