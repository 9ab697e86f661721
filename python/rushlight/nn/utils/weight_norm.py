"""Weight normalisation as a forward hook, under the path that programs import."""

# ruff: noqa: F401
from rushlight.nn.utils._norms import WeightNorm, remove_weight_norm, weight_norm
