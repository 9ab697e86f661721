"""The older name of torch.ao.nn.quantized."""

from rushlight._missing import missing_names as _missing_names
from rushlight.ao.nn.quantized import *  # noqa: F403

__getattr__ = _missing_names(__name__)
