"""The form that a layer has during quantization-aware training."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor, nn
from rushlight.nn import functional as F
from rushlight.nn.utils.fusion import fuse_conv_bn_weights

__all__ = ["TrainedLayer", "freeze_bn_stats", "update_bn_stats"]


class TrainedLayer(nn.Module):
    """A linear layer or a convolution with a rounded weight, then maybe batch norm and ReLU."""

    def __init__(self, layer: Any, norm: Any, rectifies: bool, qconfig: Any) -> None:
        super().__init__()
        # The layer only lends its options, so that its parameters keep their keys in a state dict.
        self.__dict__["layer"] = layer
        self.register_parameter("weight", layer.weight)
        self.register_parameter("bias", layer.bias)
        self.bn, self.rectifies, self.qconfig = norm, rectifies, qconfig
        self.weight_fake_quant = qconfig.weight()
        self.freeze_bn = False

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias, with batch norm's running statistics folded in."""
        if (bn := self.bn) is None:
            return self.weight, self.bias
        statistics = bn.running_mean, bn.running_var, bn.eps
        return fuse_conv_bn_weights(self.weight, self.bias, *statistics, bn.weight, bn.bias)

    def _rounded_weight(self) -> Tensor:
        """It is rounded as it will be after folding, and then scaled back."""
        if (bn := self.bn) is None:
            return self.weight_fake_quant(self.weight)
        scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
        scale = scale.view(-1, *[1] * (self.weight.dim() - 1))
        is_silenced = scale == 0
        rounded = self.weight_fake_quant(self.weight * scale) / scale.masked_fill(is_silenced, 1)
        return self.weight.where(is_silenced, rounded)

    def train(self, mode: bool = True) -> TrainedLayer:
        super().train(mode)
        if self.bn is not None:
            self.bn.train(mode and not self.freeze_bn)
        return self

    def forward(self, x: Tensor) -> Tensor:
        product: Any = getattr(self.layer, "_conv_forward", F.linear)
        x = product(x, self._rounded_weight(), self.bias)
        x = x if self.bn is None else self.bn(x)
        return x.relu() if self.rectifies else x


def freeze_bn_stats(mod: nn.Module) -> None:
    """This and the next are for `model.apply`."""
    if isinstance(mod, TrainedLayer):
        mod.freeze_bn = True
        mod.train(mod.training)


def update_bn_stats(mod: nn.Module) -> None:
    if isinstance(mod, TrainedLayer):
        mod.freeze_bn = False
        mod.train(mod.training)
