"""Resizing images, and sampling them at given points."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight._checks import as_index, sym_float

__all__ = [
    "affine_grid",
    "grid_sample",
    "interpolate",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

Sizes = int | Sequence[int] | None
Factors = float | Sequence[float] | None

# The modes that weigh neighbours, with their filter and their number of spatial dimensions.
_FILTERS = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
_SAMPLING_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def _per_axis(name: str, value: object, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value] * axes
    if len(values) != axes:
        raise ValueError(
            f"interpolate: expected a {name} for each of {axes} spatial dimensions, but got {value}"
        )
    return values


def _sizes_and_scales(
    input: Tensor, size: Sizes, scale_factor: Factors, recompute: bool | None
) -> tuple[list[int], list[float] | None]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: expected exactly one of size and scale_factor")
    if size is not None:
        if recompute:
            raise ValueError("interpolate: recompute_scale_factor has no meaning with a size")
        return [as_index(n) for n in _per_axis("size", size, input.dim() - 2)], None
    scales = [sym_float(s) for s in _per_axis("scale_factor", scale_factor, input.dim() - 2)]
    sizes = [math.floor(input.size(d) * scale) for d, scale in enumerate(scales, 2)]
    return sizes, None if recompute else scales


def _filter_for(mode: str, axes: int, align_corners: bool | None, antialias: bool) -> str:
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: align_corners has no meaning in the mode {mode!r}")
    name, needed = _FILTERS.get(mode, (mode, axes))
    if antialias and (mode not in _FILTERS or (axes, needed) != (2, 2)):
        raise ValueError(
            f"interpolate: cannot antialias {axes} spatial dimensions in the mode {mode!r}"
        )
    if (
        not 1 <= axes <= 3
        or axes != needed
        or mode not in (*_FILTERS, "nearest", "nearest-exact", "area")
    ):
        raise NotImplementedError(
            f"interpolate: there is no mode {mode!r} for an input of {axes + 2} dimensions"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the mode 'lanczos' needs antialias, and no align_corners")
    return name


def interpolate(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    sizes, scales = _sizes_and_scales(input, size, scale_factor, recompute_scale_factor)
    name = _filter_for(mode, input.dim() - 2, align_corners, antialias)
    if mode == "area":
        pools: Any = ops.adaptive_avg_pool1d, ops.adaptive_avg_pool2d, ops.adaptive_avg_pool3d
        pooled: Tensor = pools[len(sizes) - 1](input, sizes)
        return pooled
    return ops._interpolate(
        input, input.shape[2:], sizes, scales, name, bool(align_corners), antialias, False
    )


def upsample(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    warnings.warn("the upsample functions are deprecated: use interpolate", stacklevel=2)
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    return upsample(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    return upsample(input, size, scale_factor, "bilinear", align_corners=True)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    for given, choices in (mode, _SAMPLING_MODES), (padding_mode, _PADDING_MODES):
        if given not in choices:
            raise ValueError(f"grid_sample: expected one of {choices}, but got {given!r}")
    return ops.grid_sampler(
        input,
        grid,
        _SAMPLING_MODES.index(mode),
        _PADDING_MODES.index(padding_mode),
        bool(align_corners),
    )


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    axes = len(size) - 2
    if not theta.is_floating_point():
        raise ValueError(f"affine_grid: expected a floating-point theta, but got {theta.dtype}")
    if axes not in (2, 3):
        raise NotImplementedError(f"affine_grid: expected a size of 4 or 5 values, but got {size}")
    if theta.dim() != 3 or theta.shape[1:] != (axes, axes + 1):
        raise ValueError(
            f"affine_grid: expected a batch of {axes} x {axes + 1} matrices, "
            f"but got shape {tuple(theta.shape)}"
        )
    if min(size) <= 0:
        raise ValueError(f"affine_grid: expected a positive size, but got {size}")
    return ops.affine_grid_generator(theta, size, bool(align_corners))
