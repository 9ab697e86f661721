"""Modules that work on quantized tensors."""

from rushlight.ao.nn.quantized import dynamic
from rushlight.ao.nn.quantized.modules import (
    Conv1d,
    Conv2d,
    Conv3d,
    DeQuantize,
    Embedding,
    FloatFunctional,
    Linear,
    QFunctional,
    Quantize,
)

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "DeQuantize",
    "Embedding",
    "FloatFunctional",
    "Linear",
    "QFunctional",
    "Quantize",
    "dynamic",
]
