"""There is no DTensor, but libraries describe their layouts as they are imported."""

from rushlight._missing import missing_names as _missing_names
from rushlight.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

__all__ = ["Partial", "Placement", "Replicate", "Shard"]

__getattr__ = _missing_names(__name__)
