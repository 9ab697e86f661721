"""Data loading, checkpointing and other tools, each loaded on first use."""

import importlib
from importlib.util import find_spec
from typing import Any

from rushlight._missing import missing_name


def __getattr__(name: str) -> Any:
    if name.startswith("__") or find_spec(f"{__name__}.{name}") is None:
        return missing_name(__name__, name)
    return importlib.import_module(f"{__name__}.{name}")
