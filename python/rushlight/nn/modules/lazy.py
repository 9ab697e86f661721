"""Layers that learn their number of input features from their first input."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn.modules import batchnorm, conv, instancenorm, linear
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class LazyModuleMixin:
    """Defers `initialize_parameters` to the first call, then becomes a `cls_to_become`."""

    cls_to_become: Any = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(
            type(self)._infer_parameters, with_kwargs=True
        )

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def _infer_parameters(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.initialize_parameters(*args, **kwargs)
        if self.has_uninitialized_params():
            raise RuntimeError(f"{type(self).__name__} left some parameters uninitialised")
        self._initialize_hook.remove()
        del self._initialize_hook
        self.__class__ = self.cls_to_become or type(self)


class _LazyLayer(LazyModuleMixin):
    """A built-in layer whose first argument, the number of input features, is left out."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for table, kind in (
            (self._parameters, UninitializedParameter),
            (self._buffers, UninitializedBuffer),
        ):
            for name, tensor in table.items():
                if tensor is not None and tensor.dim():
                    table[name] = kind(device=tensor.device, dtype=tensor.dtype)

    def reset_parameters(self: Any) -> None:
        # The constructor's call must draw nothing: the real shapes are not known yet.
        if "_initialize_hook" in vars(self) and not self.has_uninitialized_params():
            self.cls_to_become.reset_parameters(self)

    def _shapes_for(self, input: Tensor) -> dict[str, Any]:
        """Records the input's features, and gives the shape of each lazy tensor."""
        raise NotImplementedError

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shapes = self._shapes_for(input)
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if is_lazy(tensor := getattr(self, name)):
                    tensor.materialize(shape)
            self.reset_parameters()


class LazyLinear(_LazyLayer, linear.Linear):
    cls_to_become = linear.Linear

    def _shapes_for(self, input: Tensor) -> dict[str, Any]:
        self.in_features = input.shape[-1]
        return {"weight": (self.out_features, self.in_features), "bias": self.out_features}


class _LazyConv(_LazyLayer):
    def _shapes_for(self: Any, input: Tensor) -> dict[str, Any]:
        self.in_channels = input.shape[-self._dims - 1]
        self._check_options()
        return {"weight": self._weight_shape(), "bias": self.out_channels}


class _LazyNorm(_LazyLayer):
    def _shapes_for(self: Any, input: Tensor) -> dict[str, Any]:
        self.num_features = input.shape[1]
        return dict.fromkeys(["weight", "bias", "running_mean", "running_var"], self.num_features)


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _shapes_for(self: Any, input: Tensor) -> dict[str, Any]:
        return super()._shapes_for(input[None] if input.dim() == self._ranks[0] else input)


class LazyConv1d(_LazyConv, conv.Conv1d):
    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d):
    cls_to_become = instancenorm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d):
    cls_to_become = instancenorm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d):
    cls_to_become = instancenorm.InstanceNorm3d
