"""The options with which PyTorch trades time for memory in linear_cross_entropy."""

from dataclasses import dataclass

from rushlight._C import dtype

__all__ = ["LinearCrossEntropyOptions"]


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """Hints only: Rushlight computes all the logits at once, and accumulates in float32 or more."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: dtype | None = None
