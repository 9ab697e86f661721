"""The CPU as a device, for programs that are written against any `torch.<device>` module."""

from rushlight._missing import missing_names as _missing_names
from rushlight.cpu import amp as amp


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def synchronize(device: object = None) -> None:
    """Waits for pending work, of which the CPU has none: operators finish before they return."""


def set_device(device: object) -> None:
    """Chooses among the CPU devices, of which there is one."""


is_initialized = is_available

__getattr__ = _missing_names(__name__)
