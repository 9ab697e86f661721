"""PyTorch's optional libraries. Rushlight uses none of them, and each module says so."""

from rushlight.backends import cpu, cuda, cudnn, mkl, mkldnn, mps, opt_einsum, quantized

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps", "opt_einsum", "quantized"]
