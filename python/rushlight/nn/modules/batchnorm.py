"""Normalisation of each channel over the batch."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.utils import Layer, new_parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(Layer):
    """A scale and shift per channel, and running statistics for evaluation."""

    _version = 2
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features=num_features, eps=eps, momentum=momentum, affine=affine)
        self.track_running_stats = track_running_stats
        self.register_parameter("weight", new_parameter(num_features, device, dtype, affine))
        self.register_parameter("bias", new_parameter(num_features, device, dtype, affine and bias))
        statistics = {
            "running_mean": rushlight.zeros(num_features, device=device, dtype=dtype),
            "running_var": rushlight.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": rushlight.zeros((), device=device, dtype=rushlight.int64),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        init._reset_scale_and_shift(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, got {input.dim()}D")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        # Checkpoints of version 1, and those without metadata, may lack the count.
        count = self.num_batches_tracked
        if local_metadata.get("version", 1) < 2 and count is not None:
            known = rushlight.tensor(0) if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", known)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        parts = [str(self.num_features), *self._options("eps momentum affine")]
        parts += [f"bias={self.bias is not None}", *self._options("track_running_stats")]
        return ", ".join(parts)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        from_batch = self.training or mean is None
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:  # Every batch so far weighs the same.
                momentum = 1 / float(self.num_batches_tracked)
        return self._normalize(input, mean, variance, from_batch, momentum or 0.0)

    def _normalize(
        self, input: Tensor, mean: Any, variance: Any, from_batch: bool, momentum: float
    ) -> Tensor:
        affine = self.weight, self.bias
        return F.batch_norm(input, mean, variance, *affine, from_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Takes its statistics over all the ranks of a group, while it trains."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, got {input.dim()}D")

    def _normalize(
        self, input: Tensor, mean: Any, variance: Any, from_batch: bool, momentum: float
    ) -> Tensor:
        dist, group = rushlight.distributed, self.process_group
        if not self.training or not dist.is_initialized() or dist.get_world_size(group) == 1:
            return super()._normalize(input, mean, variance, from_batch, momentum)
        from rushlight.nn.parallel._batch_norm import batch_norm

        return batch_norm(input, mean, variance, self.weight, self.bias, momentum, self.eps, group)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: object = None) -> Module:
        if isinstance(module, _BatchNorm):
            synced = cls(module.num_features, process_group=process_group)
            vars(synced).update(vars(module))
            module = synced
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module
