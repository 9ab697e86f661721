"""torch.distributed: processes that compute together, over MPI. docs/scaling.md is its manual."""

# ruff: noqa: F401, F403, F405
import os as _os

from rushlight._missing import missing_names as _missing_names
from rushlight.distributed._buckets import *
from rushlight.distributed._collectives import *
from rushlight.distributed._errors import *
from rushlight.distributed._groups import *
from rushlight.distributed._objects import *
from rushlight.distributed._rendezvous import *
from rushlight.distributed._stores import *
from rushlight.distributed._tcp_store import *
from rushlight.distributed._work import *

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


__getattr__ = _missing_names(
    __name__, "algorithms checkpoint distributed_c10d elastic launch nn optim run"
)
