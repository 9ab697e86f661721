"""What programs ask about accelerators in general. There is never one."""

from types import ModuleType

import rushlight
from rushlight import _C
from rushlight._missing import missing_names as _missing_names
from rushlight.cuda import device_count as device_count
from rushlight.cuda import empty_cache as empty_cache
from rushlight.cuda import is_available as is_available


def current_accelerator(check_available: bool = False) -> _C.device | None:
    return None


def get_device_module(device: _C.device | str | None = None) -> ModuleType:
    kind = _C.device(device or "cpu").type
    if not isinstance(module := getattr(rushlight, kind, None), ModuleType):
        raise RuntimeError(f"get_device_module: there is no module torch.{kind}")
    return module


__getattr__ = _missing_names(__name__)
