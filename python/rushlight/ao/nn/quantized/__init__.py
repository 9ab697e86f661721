"""Modules that work on quantized tensors."""

from rushlight._missing import missing_names as _missing_names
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

__getattr__ = _missing_names(__name__)
