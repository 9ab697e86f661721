"""Ways of training on top of the collectives."""

from rushlight._missing import missing_names as _missing_names
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable"]

__getattr__ = _missing_names(__name__)
