"""The choice among attention kernels. Rushlight has one, which serves every choice."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight._missing import missing_names as _missing_names


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | list[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    yield


__getattr__ = _missing_names(__name__)
