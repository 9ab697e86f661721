"""Mixed precision on the lazy device."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.xla._device import resolved
from rushlight.xla.amp import syncfree

__all__ = ["autocast", "syncfree"]


class autocast(rushlight.amp.autocast):
    def __init__(
        self, device: Any, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True
    ) -> None:
        resolved(device)
        super().__init__("xla", dtype, enabled, cache_enabled)
