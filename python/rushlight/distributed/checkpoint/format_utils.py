"""Between a sharded checkpoint and one file of torch.save's, in a single process."""

from typing import Any

import rushlight
from rushlight.distributed.checkpoint import load, save
from rushlight.distributed.checkpoint._folder import Location

__all__ = ["dcp_to_torch_save", "torch_save_to_dcp"]


def dcp_to_torch_save(dcp_checkpoint_dir: Location, torch_save_path: Location) -> None:
    everything: dict[str, Any] = {}
    load(everything, checkpoint_id=dcp_checkpoint_dir, no_dist=True)
    rushlight.save(everything, torch_save_path)


def torch_save_to_dcp(torch_save_path: Location, dcp_checkpoint_dir: Location) -> None:
    save(rushlight.load(torch_save_path), checkpoint_id=dcp_checkpoint_dir, no_dist=True)
