"""Rounds floats as quantization will, so that training can make up for it."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._quantized_tensors import per_channel_symmetric, per_tensor_symmetric
from rushlight.ao.quantization.observer import (
    Configurable,
    MovingAverageMinMaxObserver,
    MovingAveragePerChannelMinMaxObserver,
    channel_axis,
)
from rushlight.nn import Module


class FakeQuantize(Configurable):
    """Observes, then rounds. The gradient passes through, except where a value was clamped."""

    scale: Tensor
    zero_point: Tensor

    def __init__(
        self,
        observer: Any = MovingAverageMinMaxObserver,
        quant_min: int | None = None,
        quant_max: int | None = None,
        is_dynamic: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        if quant_min is not None and quant_max is not None:
            options |= {"quant_min": quant_min, "quant_max": quant_max}
        self.register_buffer("fake_quant_enabled", rushlight.ones(1, dtype=rushlight.uint8))
        self.register_buffer("observer_enabled", rushlight.ones(1, dtype=rushlight.uint8))
        self.register_buffer("scale", rushlight.ones(1, dtype=rushlight.float32))
        self.register_buffer("zero_point", rushlight.zeros(1, dtype=rushlight.int32))
        watcher = self.activation_post_process = observer(**options)
        self.quant_min, self.quant_max = watcher.quant_min, watcher.quant_max
        self.dtype, self.qscheme, self.is_dynamic = watcher.dtype, watcher.qscheme, is_dynamic
        self.ch_axis = getattr(watcher, "ch_axis", -1)

    def enable_fake_quant(self, enabled: bool = True) -> None:
        self.fake_quant_enabled[0] = enabled

    def disable_fake_quant(self) -> None:
        self.enable_fake_quant(False)

    def enable_observer(self, enabled: bool = True) -> None:
        self.observer_enabled[0] = enabled

    def disable_observer(self) -> None:
        self.enable_observer(False)

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        return self.activation_post_process.calculate_qparams()

    def forward(self, x: Tensor) -> Tensor:
        if self.observer_enabled and x.numel():
            self.activation_post_process(x.detach())
            self.scale, zero_point = self.calculate_qparams()
            self.zero_point = zero_point if zero_point.is_floating_point() else zero_point.int()
        if not self.fake_quant_enabled:
            return x
        limits = self.quant_min, self.quant_max
        if channel_axis(self) < 0:
            return rushlight.fake_quantize_per_tensor_affine(
                x, self.scale, self.zero_point, *limits
            )
        return rushlight.fake_quantize_per_channel_affine(
            x, self.scale, self.zero_point, self.ch_axis, *limits
        )

    def extra_repr(self) -> str:
        names = "fake_quant_enabled observer_enabled quant_min quant_max dtype qscheme ch_axis "
        names += "scale zero_point"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names.split())


FakeQuantizeBase = FusedMovingAvgObsFakeQuantize = FakeQuantize

default_fake_quant = FakeQuantize.with_args(quant_min=0, quant_max=255, reduce_range=True)
default_weight_fake_quant = FakeQuantize.with_args(
    dtype=rushlight.qint8, qscheme=per_tensor_symmetric
)
default_per_channel_weight_fake_quant = FakeQuantize.with_args(
    observer=MovingAveragePerChannelMinMaxObserver,
    dtype=rushlight.qint8,
    qscheme=per_channel_symmetric,
)


def enable_fake_quant(mod: Module) -> None:
    """This and the three below are for `model.apply`."""
    if isinstance(mod, FakeQuantize):
        mod.enable_fake_quant()


def disable_fake_quant(mod: Module) -> None:
    if isinstance(mod, FakeQuantize):
        mod.disable_fake_quant()


def enable_observer(mod: Module) -> None:
    if isinstance(mod, FakeQuantize):
        mod.enable_observer()


def disable_observer(mod: Module) -> None:
    if isinstance(mod, FakeQuantize):
        mod.disable_observer()
