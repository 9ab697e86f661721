"""The older spellings of `amp` for the CPU."""

from typing import Any

from rushlight import _C, amp
from rushlight._other_paths import add_paths as _add_paths


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: _C.dtype = _C.bfloat16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)


_add_paths(__name__, "autocast_mode grad_scaler", __name__)
