"""Spectral normalisation as a forward hook, under the path that programs import."""

# ruff: noqa: F401
from rushlight.nn.utils._norms import SpectralNorm, remove_spectral_norm, spectral_norm
