"""torch.distributed: processes that compute together, over MPI. docs/scaling.md is its manual."""

# ruff: noqa: F401, F403, F405
import importlib as _importlib
import os as _os
from typing import Any as _Any

from rushlight._missing import missing_name as _missing_name
from rushlight.distributed._buckets import *
from rushlight.distributed._collectives import *
from rushlight.distributed._errors import *
from rushlight.distributed._groups import *
from rushlight.distributed._objects import *
from rushlight.distributed._rendezvous import *
from rushlight.distributed._stores import *
from rushlight.distributed._tcp_store import *
from rushlight.distributed._work import *

_SUBMODULES = "algorithms checkpoint distributed_c10d elastic launch nn optim run".split()
_all_gather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single


def is_available() -> bool:
    """One rank needs no MPI, and more raise an error that says how to install it."""
    return True


def is_nccl_available() -> bool:
    return False


is_gloo_available = is_mpi_available = is_available
is_ucc_available = is_xccl_available = is_nccl_available


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in _os.environ


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    return _missing_name(__name__, name)
