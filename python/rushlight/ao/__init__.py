"""PyTorch's interface to quantization. `rushlight.quantize` is the short way."""

from rushlight.ao import nn, quantization

__all__ = ["nn", "quantization"]
