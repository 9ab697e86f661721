"""PyTorch's interface to quantization. `rushlight.quantize` is the short way."""

from rushlight._missing import missing_names as _missing_names
from rushlight.ao import nn, quantization

__all__ = ["nn", "quantization"]

__getattr__ = _missing_names(__name__)
