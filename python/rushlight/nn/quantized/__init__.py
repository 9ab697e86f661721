"""The older name of torch.ao.nn.quantized."""

from rushlight.ao.nn.quantized import *  # noqa: F403
