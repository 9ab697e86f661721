"""Convolutions and their transposes, in one to three dimensions."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.utils import Layer, Size, _to_tuple, new_parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(Layer):
    _dims: int
    _function: str
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels=in_channels, out_channels=out_channels, groups=groups)
        self.kernel_size = _to_tuple(self._dims, kernel_size)
        self.stride = _to_tuple(self._dims, stride)
        self.padding: Any = padding if isinstance(padding, str) else _to_tuple(self._dims, padding)
        self.dilation = _to_tuple(self._dims, dilation)
        self.output_padding = (0,) * self._dims
        self.padding_mode = padding_mode
        self._check_options()
        self._reversed_padding_repeated_twice = self._padding_by_side()
        self.weight = new_parameter(self._weight_shape(), device, dtype)
        self.register_parameter("bias", new_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return self.in_channels, self.out_channels // self.groups, *self.kernel_size
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def _check_options(self) -> None:
        name, groups = type(self).__name__, self.groups
        if groups <= 0 or self.in_channels % groups or self.out_channels % groups:
            channels = f"{self.in_channels} input and {self.out_channels} output channels"
            raise ValueError(f"{name}: {channels} do not split into {groups} groups")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding is 'same', 'valid' or a size, got {self.padding!r}")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs stride 1, got {self.stride}")
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if self.padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be in {modes}, got {self.padding_mode!r}")

    def _reaches(self) -> list[int]:
        """How far the window extends past its first element, in each dimension."""
        return [
            gap * (size - 1) for gap, size in zip(self.dilation, self.kernel_size, strict=False)
        ]

    def _padding_by_side(self) -> list[int]:
        """The padding as F.pad takes it: before and after, last dimension first."""
        if self.padding == "same":
            totals = self._reaches()
        else:
            totals = [0] * self._dims if self.padding == "valid" else [2 * n for n in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        convolve = getattr(F, self._function)
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        parts = [f"{self.in_channels}, {self.out_channels}", *self._options("kernel_size stride")]
        parts += self._changed(padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        parts += ["bias=False"] if self.bias is None else []
        return ", ".join(parts + self._changed(padding_mode="zeros"))


class Conv1d(_ConvNd):
    _dims, _function = 1, "conv1d"


class Conv2d(_ConvNd):
    _dims, _function = 2, "conv2d"


class Conv3d(_ConvNd):
    _dims, _function = 3, "conv3d"


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = _to_tuple(self._dims, output_padding)

    def _padding_to_reach(self, input: Tensor, output_size: Any) -> list[int]:
        """A stride maps several sizes to one; this picks the one asked for."""
        if len(output_size) not in (self._dims, input.dim()):
            raise ValueError(
                f"output_size needs {self._dims} or {input.dim()} sizes: {output_size}"
            )
        extras = []
        for dim, reach in enumerate(self._reaches(), -self._dims):
            stride, wanted = self.stride[dim], output_size[dim]
            least = (input.shape[dim] - 1) * stride - 2 * self.padding[dim] + reach + 1
            if not least <= wanted < least + stride:
                raise ValueError(f"output size {wanted} is outside [{least}, {least + stride - 1}]")
            extras.append(wanted - least)
        return extras

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        extra: Any = self.output_padding
        if output_size is not None:
            extra = self._padding_to_reach(input, output_size)
        window = self.stride, self.padding, extra, self.groups, self.dilation
        return getattr(F, self._function)(input, self.weight, self.bias, *window)


class ConvTranspose1d(_ConvTransposeNd):
    _dims, _function = 1, "conv_transpose1d"


class ConvTranspose2d(_ConvTransposeNd):
    _dims, _function = 2, "conv_transpose2d"


class ConvTranspose3d(_ConvTransposeNd):
    _dims, _function = 3, "conv_transpose3d"
