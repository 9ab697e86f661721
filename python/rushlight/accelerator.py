"""What programs ask about accelerators in general. There is never one."""

from rushlight._C import device
from rushlight.cuda import device_count as device_count
from rushlight.cuda import empty_cache as empty_cache
from rushlight.cuda import is_available as is_available


def current_accelerator(check_available: bool = False) -> device | None:
    return None
