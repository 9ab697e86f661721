"""Normalisation that keeps no running statistics."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.utils import Layer, Size, _single, new_parameter

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LayerNorm(Layer):
    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(eps=eps, elementwise_affine=elementwise_affine)
        shape = self.normalized_shape = _single(normalized_shape)
        self.register_parameter("weight", new_parameter(shape, device, dtype, elementwise_affine))
        self.register_parameter(
            "bias", new_parameter(shape, device, dtype, elementwise_affine and bias)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_scale_and_shift(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = self._options("eps elementwise_affine")
        return ", ".join([str(self.normalized_shape), *options, f"bias={self.bias is not None}"])


class RMSNorm(Layer):
    def __init__(
        self,
        normalized_shape: Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(eps=eps, elementwise_affine=elementwise_affine)
        shape = self.normalized_shape = _single(normalized_shape)
        self.register_parameter("weight", new_parameter(shape, device, dtype, elementwise_affine))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_scale_and_shift(self.weight, None)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return ", ".join([str(self.normalized_shape), *self._options("eps elementwise_affine")])


class GroupNorm(Layer):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        self.register_parameter("weight", new_parameter(num_channels, device, dtype, affine))
        self.register_parameter("bias", new_parameter(num_channels, device, dtype, affine and bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_scale_and_shift(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        sizes = f"{self.num_groups}, {self.num_channels}"
        return ", ".join([sizes, *self._options("eps affine"), f"bias={self.bias is not None}"])


class LocalResponseNorm(Layer):
    _shown = "alpha beta k"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {super().extra_repr()}"
