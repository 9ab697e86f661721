"""The modules that quantization puts in the place of float ones."""

from rushlight._other_paths import add_paths as _add_paths
from rushlight.ao.nn import intrinsic, qat, quantized

__all__ = ["intrinsic", "qat", "quantized"]

_add_paths(intrinsic.__name__, "qat", qat.__name__)
