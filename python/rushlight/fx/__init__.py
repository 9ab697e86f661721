"""The hint that libraries give to the symbolic tracer, which Rushlight lacks."""

from typing import Any

from rushlight._missing import missing_names as _missing_names
from rushlight.fx import experimental as experimental


def wrap(fn_or_name: Any) -> Any:
    return fn_or_name


__getattr__ = _missing_names(__name__)
