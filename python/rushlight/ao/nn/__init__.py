"""The modules that quantization puts in the place of float ones."""

from rushlight.ao.nn import intrinsic, qat, quantized

__all__ = ["intrinsic", "qat", "quantized"]
