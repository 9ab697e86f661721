"""Observers, qconfigs, and PyTorch's ways to quantize a model."""

# ruff: noqa: F401
from rushlight._missing import missing_names as _missing_names
from rushlight.ao.quantization._eager import (
    convert,
    prepare,
    prepare_qat,
    quantize,
    quantize_dynamic,
    quantize_qat,
)
from rushlight.ao.quantization._fusion import fuse_modules, fuse_modules_qat
from rushlight.ao.quantization._scripted import (
    convert_dynamic_jit,
    convert_jit,
    prepare_dynamic_jit,
    prepare_jit,
    quantize_dynamic_jit,
    quantize_jit,
)
from rushlight.ao.quantization.fake_quantize import (
    FakeQuantize,
    FakeQuantizeBase,
    FusedMovingAvgObsFakeQuantize,
    default_fake_quant,
    default_per_channel_weight_fake_quant,
    default_weight_fake_quant,
    disable_fake_quant,
    disable_observer,
    enable_fake_quant,
    enable_observer,
)
from rushlight.ao.quantization.observer import (
    FixedQParamsObserver,
    HistogramObserver,
    MinMaxObserver,
    MovingAverageMinMaxObserver,
    MovingAveragePerChannelMinMaxObserver,
    ObserverBase,
    PerChannelMinMaxObserver,
    PlaceholderObserver,
    default_dynamic_quant_observer,
    default_float_qparams_observer,
    default_histogram_observer,
    default_observer,
    default_per_channel_weight_observer,
    default_placeholder_observer,
    default_weight_observer,
)
from rushlight.ao.quantization.qconfig import (
    QConfig,
    default_dynamic_qconfig,
    default_per_channel_qconfig,
    default_qat_qconfig,
    default_qconfig,
    float_qparams_weight_only_qconfig,
    get_default_qat_qconfig,
    get_default_qconfig,
    per_channel_dynamic_qconfig,
)
from rushlight.ao.quantization.stubs import DeQuantStub, QuantStub, QuantWrapper

__getattr__ = _missing_names(__name__)
