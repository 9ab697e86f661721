"""Communication hooks for DistributedDataParallel."""

from rushlight._missing import missing_names as _missing_names
from rushlight.distributed.algorithms.ddp_comm_hooks import default_hooks

__all__ = ["default_hooks"]

__getattr__ = _missing_names(__name__)
