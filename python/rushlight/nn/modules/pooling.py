"""Pooling. Each family has one implementation, which its classes point at a function."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.utils import Layer, Size, _single, _to_tuple

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Pool(Layer):
    _dims: int
    _function: str


class _MaxPoolNd(_Pool):
    _shown = "kernel_size stride padding dilation ceil_mode"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size=kernel_size, padding=padding, dilation=dilation)
        self.stride = kernel_size if stride is None else stride
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return getattr(F, self._function)(input, *window, self.return_indices)


class MaxPool1d(_MaxPoolNd):
    _dims, _function = 1, "max_pool1d"


class MaxPool2d(_MaxPoolNd):
    _dims, _function = 2, "max_pool2d"


class MaxPool3d(_MaxPoolNd):
    _dims, _function = 3, "max_pool3d"


class _MaxUnpoolNd(_Pool):
    _shown = "kernel_size stride padding"

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__(kernel_size=_to_tuple(self._dims, kernel_size))
        self.stride = _to_tuple(self._dims, kernel_size if stride is None else stride)
        self.padding = _to_tuple(self._dims, padding)

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return getattr(F, self._function)(input, indices, *window, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    _dims, _function = 1, "max_unpool1d"


class MaxUnpool2d(_MaxUnpoolNd):
    _dims, _function = 2, "max_unpool2d"


class MaxUnpool3d(_MaxUnpoolNd):
    _dims, _function = 3, "max_unpool3d"


class _AvgPoolNd(_Pool):
    divisor_override: int | None = None
    _shown = "kernel_size stride padding"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        window: Any = kernel_size, kernel_size if stride is None else stride, padding
        if self._dims == 1:
            window = map(_single, window)
        self.kernel_size, self.stride, self.padding = window
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        divisor = () if self.divisor_override is None else (self.divisor_override,)
        return getattr(F, self._function)(input, *window, *divisor)


class AvgPool1d(_AvgPoolNd):
    _dims, _function = 1, "avg_pool1d"


class AvgPool2d(_AvgPoolNd):
    _dims, _function = 2, "avg_pool2d"


class AvgPool3d(_AvgPoolNd):
    _dims, _function = 3, "avg_pool3d"


class _LPPoolNd(_Pool):
    _shown = "norm_type kernel_size stride ceil_mode"

    def __init__(
        self,
        norm_type: float,
        kernel_size: Size,
        stride: Size | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            norm_type=norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode
        )

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return getattr(F, self._function)(input, float(self.norm_type), *window)


class LPPool1d(_LPPoolNd):
    _dims, _function = 1, "lp_pool1d"


class LPPool2d(_LPPoolNd):
    _dims, _function = 2, "lp_pool2d"


class LPPool3d(_LPPoolNd):
    _dims, _function = 3, "lp_pool3d"


class _FractionalMaxPoolNd(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        output_size: Size | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__(
            kernel_size=_to_tuple(self._dims, kernel_size), return_indices=return_indices
        )
        if (output_size is None) == (output_ratio is None):
            raise ValueError("fractional pooling takes exactly one of output_size and output_ratio")
        self.output_size = None if output_size is None else _to_tuple(self._dims, output_size)
        self.output_ratio = None if output_ratio is None else _to_tuple(self._dims, output_ratio)
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"output_ratio must be between 0 and 1, got {output_ratio}")
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        options = self.kernel_size, self.output_size, self.output_ratio, self.return_indices
        return getattr(F, self._function)(input, *options, _random_samples=self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    _dims, _function = 2, "fractional_max_pool2d"


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    _dims, _function = 3, "fractional_max_pool3d"


class _AdaptiveMaxPoolNd(_Pool):
    _shown = "output_size"

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function)(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    _dims, _function = 1, "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    _dims, _function = 2, "adaptive_max_pool2d"


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    _dims, _function = 3, "adaptive_max_pool3d"


class _AdaptiveAvgPoolNd(_Pool):
    _shown = "output_size"

    def __init__(self, output_size: Any) -> None:
        super().__init__(output_size=output_size)

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function)(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    _dims, _function = 1, "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    _dims, _function = 2, "adaptive_avg_pool2d"


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    _dims, _function = 3, "adaptive_avg_pool3d"
