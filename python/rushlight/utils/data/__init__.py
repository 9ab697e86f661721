"""Datasets, and loading them in batches."""

# ruff: noqa: F401, F403
from rushlight._missing import missing_names as _missing_names
from rushlight.utils.data._fetch import get_worker_info
from rushlight.utils.data._utils.collate import default_collate, default_convert
from rushlight.utils.data.dataloader import DataLoader
from rushlight.utils.data.dataset import *
from rushlight.utils.data.distributed import DistributedSampler
from rushlight.utils.data.sampler import *

__getattr__ = _missing_names(__name__)
