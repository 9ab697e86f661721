"""Modules that watch tensors go by, and then choose a scale and a zero point for them."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._quantized_tensors import (
    INTEGERS_OF,
    per_channel_affine,
    per_channel_affine_float_qparams,
    per_channel_symmetric,
    per_tensor_affine,
    per_tensor_symmetric,
)
from rushlight.nn import Module

_EPS = 2.0**-23


class _Factory(functools.partial[Any]):
    def with_args(self, **options: Any) -> _Factory:
        return _Factory(self, **options)


class Configurable(Module):
    """A module that a QConfig makes, and whose buffers take their shapes from what it has seen."""

    @classmethod
    def with_args(cls, **options: Any) -> _Factory:
        return _Factory(cls, **options)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in self._buffers.items():
            if buffer is not None and prefix + name in state_dict:
                buffer.resize_(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class ObserverBase(Configurable):
    def __init__(self, dtype: Any, is_dynamic: bool = False) -> None:
        super().__init__()
        self.dtype, self.is_dynamic = dtype, is_dynamic

    def forward(self, x: Tensor) -> Tensor:
        return x

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        raise RuntimeError(f"a {type(self).__name__} has no scale to give")


class PlaceholderObserver(ObserverBase):
    """Only states a dtype, or with `is_dynamic` that scales are found at run time."""

    def __init__(
        self, dtype: Any = rushlight.float32, *, is_dynamic: bool = False, **settings: Any
    ) -> None:
        super().__init__(dtype, is_dynamic)
        self.__dict__.update(settings)


class FixedQParamsObserver(ObserverBase):
    def __init__(
        self,
        scale: float,
        zero_point: int,
        dtype: Any = rushlight.quint8,
        qscheme: Any = per_tensor_affine,
        quant_min: int = 0,
        quant_max: int = 255,
    ) -> None:
        super().__init__(dtype)
        self.qscheme, self.quant_min, self.quant_max = qscheme, quant_min, quant_max
        self.register_buffer("scale", rushlight.tensor([scale], dtype=rushlight.float32))
        self.register_buffer("zero_point", rushlight.tensor([zero_point], dtype=rushlight.int32))

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        return self.scale, self.zero_point


class MinMaxObserver(ObserverBase):
    """Spans the least and the greatest value so far."""

    _schemes: tuple[Any, ...] = per_tensor_affine, per_tensor_symmetric
    min_val: Tensor
    max_val: Tensor

    def __init__(
        self,
        dtype: Any = rushlight.quint8,
        qscheme: Any = None,
        reduce_range: bool = False,
        quant_min: int | None = None,
        quant_max: int | None = None,
        factory_kwargs: object = None,
        eps: float = _EPS,
        is_dynamic: bool = False,
    ) -> None:
        super().__init__(dtype, is_dynamic)
        self.qscheme, self.reduce_range = qscheme or self._schemes[0], reduce_range
        if self.qscheme not in self._schemes or dtype not in INTEGERS_OF:
            raise NotImplementedError(f"a {type(self).__name__} cannot give {dtype} by {qscheme}")
        limits = rushlight.iinfo(INTEGERS_OF[dtype])
        least = limits.min if quant_min is None else quant_min
        most = limits.max if quant_max is None else quant_max
        if not limits.min <= least <= 0 <= most <= limits.max or least == most:
            raise AssertionError(f"the range from {least} to {most} must hold zero and fit {dtype}")
        self._is_centred = quant_min is not None and quant_max is not None
        self.quant_min, self.quant_max = (least // 2, most // 2) if reduce_range else (least, most)
        self.register_buffer("eps", rushlight.tensor([eps], dtype=rushlight.float32))
        self.reset_min_max_vals()

    def reset_min_max_vals(self) -> None:
        self.register_buffer("min_val", rushlight.tensor(math.inf, dtype=rushlight.float32))
        self.register_buffer("max_val", rushlight.tensor(-math.inf, dtype=rushlight.float32))

    def _has_seen_values(self) -> bool:
        return self.min_val.numel() > 0 and not (self.min_val > self.max_val).any()

    def _extremes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.min(), x.max()

    def _merged(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        return self.min_val.minimum(low), self.max_val.maximum(high)

    def forward(self, x: Tensor) -> Tensor:
        if x.numel():
            extremes = self._extremes(x.detach().float())
            merged = self._merged(*extremes) if self._has_seen_values() else extremes
            for buffer, value in zip((self.min_val, self.max_val), merged, strict=True):
                buffer.resize_(value.shape).copy_(value)
        return x

    def _range(self) -> tuple[Tensor, Tensor]:
        return self.min_val, self.max_val

    def _check_finite(self, low: Tensor, high: Tensor) -> None:
        if not (low.isfinite() & high.isfinite()).all():
            raise ValueError(
                f"a {type(self).__name__} saw NaN or infinity, which no scale can span"
            )

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        if not self._has_seen_values():
            warnings.warn("the observer has seen no values, so its scale is 1", stacklevel=2)
            return rushlight.tensor([1.0]), rushlight.tensor([0])
        self._check_finite(self.min_val, self.max_val)
        low, high = (bound.reshape(-1) for bound in self._range())
        steps = self.quant_max - self.quant_min
        if self.qscheme is per_channel_affine_float_qparams:
            scale = (high - low) / steps
            scale = scale.where(scale > self.eps, 1.0)
            return scale, -low / scale
        low, high = low.clamp(max=0), high.clamp(min=0)
        if self.qscheme in (per_tensor_symmetric, per_channel_symmetric):
            scale = (high.maximum(-low) / (steps / 2)).maximum(self.eps)
            middle = (self.quant_min + self.quant_max + (not self._is_centred)) // 2
            zero = middle if self.dtype == rushlight.quint8 else 0
            return scale, rushlight.full(scale.shape, zero)
        scale = ((high.double() - low) / steps).float().maximum(self.eps)
        zeros = self.quant_min - (low / scale).round().double()
        return scale, zeros.clamp(self.quant_min, self.quant_max).int()

    def extra_repr(self) -> str:
        return f"min_val={self.min_val}, max_val={self.max_val}"


class MovingAverageMinMaxObserver(MinMaxObserver):
    """Spans an exponential average of each batch's extremes."""

    def __init__(self, averaging_constant: float = 0.01, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.averaging_constant = averaging_constant

    def _merged(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        share = self.averaging_constant
        return self.min_val.lerp(low, share), self.max_val.lerp(high, share)


class PerChannelMinMaxObserver(MinMaxObserver):
    _schemes = per_channel_affine, per_channel_symmetric, per_channel_affine_float_qparams

    def __init__(self, ch_axis: int = 0, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.ch_axis = ch_axis

    def reset_min_max_vals(self) -> None:
        for name in "min_val", "max_val":
            self.register_buffer(name, rushlight.empty(0, dtype=rushlight.float32))

    def _extremes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = x.movedim(self.ch_axis, 0).reshape(x.shape[self.ch_axis], -1)
        return rows.amin(1), rows.amax(1)


class MovingAveragePerChannelMinMaxObserver(MovingAverageMinMaxObserver, PerChannelMinMaxObserver):
    pass


class HistogramObserver(MinMaxObserver):
    """Clips rare extremes, where the finer steps lower the squared error of all the rest."""

    histogram: Tensor

    def __init__(self, bins: int = 2048, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.bins = bins
        self.register_buffer("histogram", rushlight.zeros(bins, dtype=rushlight.float32))

    def _centres(self) -> Tensor:
        shares = (rushlight.arange(self.bins, dtype=rushlight.float64) + 0.5) / self.bins
        return self.min_val + (self.max_val.double() - self.min_val) * shares

    def forward(self, x: Tensor) -> Tensor:
        if not x.numel():
            return x
        values = x.detach().float()
        self._check_finite(*self._extremes(values))
        old = self._centres() if self._has_seen_values() else None
        super().forward(values)
        low, high = self.min_val.item(), self.max_val.item()
        counts = rushlight.zeros_like(self.histogram)
        if low == high:
            counts[0] = self.histogram.sum() + values.numel()
        else:
            counts += values.histc(self.bins, low, high)
            if old is not None:
                places = ((old - low) / (high - low) * self.bins).long().clamp(0, self.bins - 1)
                counts.index_add_(0, places, self.histogram)
        self.histogram.copy_(counts)
        return x

    def _errors(self, lows: Tensor, highs: Tensor) -> Tensor:
        """The expected squared error of each range."""
        centres, lows, highs = self._centres(), lows[:, None], highs[:, None]
        if self.qscheme is per_tensor_symmetric:
            highs = highs.maximum(-lows)
            lows = -highs
        rounding = ((highs - lows) / (self.quant_max - self.quant_min)) ** 2 / 12
        clipping = (centres - centres.clamp(lows, highs)) ** 2
        return clipping.maximum(rounding) @ self.histogram.double()

    def _range(self) -> tuple[Tensor, Tensor]:
        shares = rushlight.linspace(1, 1 / 128, 128, dtype=rushlight.float64)
        lows, highs = self.min_val.clamp(max=0) * shares, self.max_val.clamp(min=0) * shares
        low, high = lows[:1], highs[:1]
        for _ in range(2):
            high = highs[self._errors(low, highs).argmin()][None]
            low = lows[self._errors(lows, high).argmin()][None]
        return low.float(), high.float()


default_observer = MinMaxObserver.with_args(quant_min=0, quant_max=127)
default_histogram_observer = HistogramObserver.with_args(quant_min=0, quant_max=127)
default_placeholder_observer = PlaceholderObserver
default_dynamic_quant_observer = PlaceholderObserver.with_args(
    dtype=rushlight.quint8, quant_min=0, quant_max=255, is_dynamic=True
)
default_weight_observer = MinMaxObserver.with_args(
    dtype=rushlight.qint8, qscheme=per_tensor_symmetric
)
default_per_channel_weight_observer = PerChannelMinMaxObserver.with_args(
    dtype=rushlight.qint8, qscheme=per_channel_symmetric
)
default_float_qparams_observer = PerChannelMinMaxObserver.with_args(
    qscheme=per_channel_affine_float_qparams
)


def quantize_as_observed(x: Tensor, observer: Any) -> Tensor:
    """Shows a weight to the observer, and quantizes it as that advises."""
    x = x.detach().float()
    observer(x)
    scale, zero_point = observer.calculate_qparams()
    if (axis := channel_axis(observer)) < 0:
        return rushlight.quantize_per_tensor(x, float(scale), int(zero_point), observer.dtype)
    return rushlight.quantize_per_channel(x, scale, zero_point, axis, observer.dtype)


def channel_axis(observer: Any) -> int:
    """-1 for one scale per tensor."""
    return observer.ch_axis if observer.qscheme in PerChannelMinMaxObserver._schemes else -1
