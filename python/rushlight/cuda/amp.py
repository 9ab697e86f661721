"""The older spellings of `amp` for CUDA. With no device, each warns and does nothing."""

import functools
from typing import Any

from rushlight import _C, amp
from rushlight._other_paths import add_paths as _add_paths

custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: _C.dtype = _C.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


_add_paths(__name__, "autocast_mode grad_scaler", __name__)
