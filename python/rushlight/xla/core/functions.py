"""Where PyTorch/XLA keeps the collectives that have gradients, as all of ours do."""

from rushlight.xla.core.collectives import all_gather, all_reduce

__all__ = ["all_gather", "all_reduce"]
