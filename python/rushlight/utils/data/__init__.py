"""Datasets, and loading them in batches."""

# ruff: noqa: F401, F403
from rushlight.utils.data._collate import default_collate, default_convert
from rushlight.utils.data._fetch import get_worker_info
from rushlight.utils.data.dataloader import DataLoader
from rushlight.utils.data.dataset import *
from rushlight.utils.data.distributed import DistributedSampler
from rushlight.utils.data.sampler import *
