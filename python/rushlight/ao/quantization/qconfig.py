"""The choice of observers for a layer's activations and for its weight."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from rushlight.ao.quantization import fake_quantize as fakes
from rushlight.ao.quantization import observer as observers
from rushlight.backends.quantized import supported_engines
from rushlight.nn import Module


class QConfig(namedtuple("QConfig", ["activation", "weight"])):
    """Each field makes a new observer when it is called."""

    __slots__ = ()

    def __new__(cls, activation: Any, weight: Any) -> QConfig:
        if isinstance(activation, Module) or isinstance(weight, Module):
            raise ValueError("a QConfig takes classes, or Class.with_args(...), and not observers")
        return super().__new__(cls, activation, weight)


_per_tensor = observers.default_weight_observer
_per_channel = observers.default_per_channel_weight_observer

default_qconfig = QConfig(observers.default_observer, _per_tensor)
default_per_channel_qconfig = QConfig(observers.default_observer, _per_channel)
default_dynamic_qconfig = QConfig(observers.default_dynamic_quant_observer, _per_tensor)
per_channel_dynamic_qconfig = QConfig(observers.default_dynamic_quant_observer, _per_channel)
float_qparams_weight_only_qconfig = QConfig(
    observers.PlaceholderObserver, observers.default_float_qparams_observer
)
default_qat_qconfig = QConfig(fakes.default_fake_quant, fakes.default_weight_fake_quant)


def _is_per_channel(backend: str) -> bool:
    if backend not in supported_engines:
        raise AssertionError(f"the backend must be one of {supported_engines}, not {backend!r}")
    return backend != "qnnpack"


def get_default_qconfig(backend: str = "x86", version: int = 0) -> QConfig:
    """Activations get all 8 bits, since no kernel here saturates."""
    weight = _per_channel if _is_per_channel(backend) else _per_tensor
    return QConfig(observers.HistogramObserver, weight)


def get_default_qat_qconfig(backend: str = "x86", version: int = 1) -> QConfig:
    if _is_per_channel(backend):
        return QConfig(fakes.FakeQuantize, fakes.default_per_channel_weight_fake_quant)
    return QConfig(fakes.FakeQuantize, fakes.default_weight_fake_quant)
