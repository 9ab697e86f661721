"""The operators whose names start with `fft_`."""

from rushlight._C import Tensor as Tensor
from rushlight._C._fft import *  # noqa: F403
