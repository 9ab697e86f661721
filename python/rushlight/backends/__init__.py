"""PyTorch's optional libraries. Rushlight uses none of them, and each module says so."""

from rushlight._missing import missing_names as _missing_names
from rushlight.backends import cpu, cuda, cudnn, mkl, mkldnn, mps, opt_einsum, quantized

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps", "opt_einsum", "quantized"]

__getattr__ = _missing_names(__name__)
