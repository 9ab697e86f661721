"""Batch normalisation over the batches of all ranks together."""

from __future__ import annotations

import rushlight
from rushlight import Tensor
from rushlight.distributed import ProcessGroup
from rushlight.distributed.nn import all_gather


def _statistics(values: Tensor, group: ProcessGroup | None) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean and variance of each channel. A rank's batch may be empty."""
    dims = [0, *range(2, values.dim())]
    if values.numel():
        variance, mean = rushlight.var_mean(values, dims, correction=0)
    else:
        variance = mean = values.sum(dims)
    count = rushlight.full_like(mean, values.numel() // values.shape[1], dtype=rushlight.float64)
    own = rushlight.stack([count, mean.double(), variance.double()])
    counts, means, variances = rushlight.stack(all_gather(own, group)).unbind(1)
    total = counts.detach().sum(0)
    weights = counts.detach() / total
    mean = (weights * means).sum(0)
    return total, mean, (weights * (variances + (means - mean).square())).sum(0)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: ProcessGroup | None,
) -> Tensor:
    channels = input.shape[1]
    if any(t is not None and t.numel() != channels for t in (running_mean, weight)):
        raise RuntimeError(
            f"SyncBatchNorm: the layer does not have the input's {channels} channels"
        )
    values = input.to(rushlight.promote_types(input.dtype, rushlight.float32))
    count, mean, variance = _statistics(values, group)
    if count[0] < 2:
        raise ValueError(
            "SyncBatchNorm: expected more than 1 value per channel on all ranks together"
        )
    if running_mean is not None and running_var is not None:
        with rushlight.no_grad():
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.lerp_((variance * count / (count - 1)).to(running_var.dtype), momentum)

    def spread(per_channel: Tensor) -> Tensor:
        return per_channel.to(values.dtype).view(channels, *[1] * (input.dim() - 2))

    scale = (variance + eps).rsqrt()
    output = (values - spread(mean)) * spread(scale if weight is None else scale * weight)
    return (output if bias is None else output + spread(bias)).to(input.dtype)
