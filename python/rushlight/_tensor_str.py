"""Print options for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rushlight import _printing


@contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    outer = dict(_printing._options)
    _printing.set_printoptions(**options)
    try:
        yield
    finally:
        _printing._options.update(outer)
