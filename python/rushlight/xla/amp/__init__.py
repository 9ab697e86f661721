"""Mixed precision on the lazy device."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.xla._device import resolved
from rushlight.xla.amp import syncfree

__all__ = ["GradScaler", "autocast", "syncfree"]


class autocast(rushlight.amp.autocast):
    def __init__(
        self, device: Any, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True
    ) -> None:
        resolved(device)
        super().__init__("xla", dtype, enabled, cache_enabled)


class GradScaler(rushlight.amp.GradScaler):
    """It waits for the device in each step, to learn whether the gradients are finite."""

    def __init__(self, *args: Any, use_zero_grad: bool = False, **kwargs: Any) -> None:
        super().__init__("xla", *args, **kwargs)
