"""The usual activation checkpoints, which repeat the device's random numbers too."""

from rushlight.utils.checkpoint import checkpoint

__all__ = ["checkpoint"]
