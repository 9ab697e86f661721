"""Layers as functions: the operators marked `in_nn`, then the Python wrappers that refine them."""

# ruff: noqa: F403, I001
from rushlight._C._nn import *
from rushlight.nn.functional.multi_head import *
