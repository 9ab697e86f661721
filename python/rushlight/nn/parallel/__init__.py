"""Wrappers that spread a module over processes or devices."""

import importlib as _importlib
from typing import Any as _Any

from rushlight._missing import missing_name as _missing_name
from rushlight.nn.parallel.data_parallel import DataParallel as DataParallel

# In PyTorch a function for GPUs hides the module of that name.
del globals()["data_parallel"]


def __getattr__(name: str) -> _Any:
    if name not in ("DistributedDataParallel", "distributed"):
        return _missing_name(__name__, name)
    home = _importlib.import_module(f"{__name__}.distributed")
    return getattr(home, name, home)
