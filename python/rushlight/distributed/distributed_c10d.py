"""Where PyTorch defines torch.distributed, and the private names that libraries take from it."""

# ruff: noqa: F401, F403
from rushlight.distributed import *
from rushlight.distributed._groups import default_group as _get_default_group
from rushlight.distributed._groups import default_store as _get_default_store
from rushlight.distributed._groups import is_outside as _rank_not_in_group
