"""Pooling layers. Each kind is written once, and a factory binds it to 1, 2 or 3 dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = [
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

Sizes = int | Sequence[int]
# None keeps the input's size.
AdaptiveSizes = int | Sequence[int | None]
Number = TypeVar("Number", int, float)
Result = TypeVar("Result")


def _named(name: str, function: Callable[..., Result]) -> Callable[..., Result]:
    """Pickle finds a function by its name."""
    function.__name__ = function.__qualname__ = name
    return function


def _per_axis(value: Number | Sequence[Number], axes: int) -> list[Number]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * axes if len(values) == 1 else values


def _adaptive_sizes(input: Tensor, sizes: AdaptiveSizes) -> Sizes:
    if not isinstance(sizes, Sequence):
        return sizes
    if input.dim() <= len(sizes):
        raise ValueError(
            f"output_size {sizes} needs channels and {len(sizes)} more dimensions, "
            f"but got shape {tuple(input.shape)}"
        )
    return [input.size(d) if size is None else size for d, size in enumerate(sizes, -len(sizes))]


def adaptive_avg_pool2d(input: Tensor, output_size: AdaptiveSizes) -> Tensor:
    return ops.adaptive_avg_pool2d(input, _adaptive_sizes(input, output_size))


def adaptive_avg_pool3d(input: Tensor, output_size: AdaptiveSizes) -> Tensor:
    return ops.adaptive_avg_pool3d(input, _adaptive_sizes(input, output_size))


def _max_pool(name: str) -> Callable[..., Any]:
    plain = getattr(ops, name)
    indexed = getattr(ops, name.removesuffix("_with_indices") + "_with_indices")

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        op = indexed if return_indices else plain
        return op(
            input, kernel_size, () if stride is None else stride, padding, dilation, ceil_mode
        )

    return _named(name, pool)


def _adaptive_max_pool(name: str) -> Callable[..., Any]:
    op = getattr(ops, name.removesuffix("_with_indices"))

    def pool(input: Tensor, output_size: AdaptiveSizes, return_indices: bool = False) -> Any:
        results = op(input, _adaptive_sizes(input, output_size))
        return results if return_indices or name.endswith("_with_indices") else results[0]

    return _named(name, pool)


def _fractional_max_pool(name: str, axes: int) -> Callable[..., Any]:
    op = getattr(ops, name.removesuffix("_with_indices"))

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        if output_size is None:
            ratios = [] if output_ratio is None else _per_axis(output_ratio, axes)
            if len(ratios) != axes:
                raise ValueError(
                    f"{name}: expected an output_size, or an output_ratio of 1 or {axes} values"
                )
            output_size = [
                math.trunc(input.size(d) * ratio) for d, ratio in enumerate(ratios, -axes)
            ]
        if _random_samples is None:
            batch = input.size(0) if input.dim() == axes + 2 else 1
            _random_samples = ops.rand(
                (batch, input.size(-axes - 1), axes), dtype=input.dtype, device=input.device
            )
        results = op(input, kernel_size, output_size, _random_samples)
        return results if return_indices or name.endswith("_with_indices") else results[0]

    return _named(name, pool)


def _max_unpool(axes: int) -> Callable[..., Tensor]:
    name = f"max_unpool{axes}d"

    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        kernel, margins = _per_axis(kernel_size, axes), _per_axis(padding, axes)
        steps = kernel if stride is None else _per_axis(stride, axes)
        natural = [
            (input.size(d) - 1) * steps[d] + kernel[d] - 2 * margins[d] for d in range(-axes, 0)
        ]
        sizes = natural if output_size is None else list(output_size)
        sizes = sizes[2:] if len(sizes) == axes + 2 else sizes
        if len(sizes) != axes or any(
            size < 0 or abs(size - natural[d]) >= steps[d] for d, size in enumerate(sizes)
        ):
            raise ValueError(
                f"{name}: expected an output size within a stride {steps} of {natural}, "
                f"but got {sizes}"
            )
        if axes == 1:
            return ops.max_unpool2d(
                input.unsqueeze(-1), indices.unsqueeze(-1), [*sizes, 1]
            ).squeeze(-1)
        if axes == 2:
            return ops.max_unpool2d(input, indices, sizes)
        return ops.max_unpool3d(input, indices, sizes, steps, margins)

    return _named(name, unpool)


def _lp_pool(axes: int) -> Callable[..., Tensor]:
    name = f"lp_pool{axes}d"
    average, largest = getattr(ops, f"avg_pool{axes}d"), getattr(ops, f"max_pool{axes}d")

    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        if norm_type == 0:
            raise ValueError(f"{name}: norm_type must not be 0")
        window = kernel_size, () if stride is None else stride
        if math.isinf(norm_type):
            sign = 1 if norm_type > 0 else -1
            extreme: Tensor = largest(sign * input.abs(), *window, ceil_mode=ceil_mode)
            return sign * extreme
        total: Tensor = average(input.pow(norm_type), *window, ceil_mode=ceil_mode)
        total = total * math.prod(_per_axis(kernel_size, axes))
        # The root is infinitely steep at 0, where the gradient is defined to be 0.
        return ops.where(total == 0, 0, total).pow(1 / norm_type)

    return _named(name, pool)


max_pool1d = _max_pool("max_pool1d")
max_pool1d_with_indices = _max_pool("max_pool1d_with_indices")
max_pool2d = _max_pool("max_pool2d")
max_pool2d_with_indices = _max_pool("max_pool2d_with_indices")
max_pool3d = _max_pool("max_pool3d")
max_pool3d_with_indices = _max_pool("max_pool3d_with_indices")
adaptive_max_pool1d = _adaptive_max_pool("adaptive_max_pool1d")
adaptive_max_pool1d_with_indices = _adaptive_max_pool("adaptive_max_pool1d_with_indices")
adaptive_max_pool2d = _adaptive_max_pool("adaptive_max_pool2d")
adaptive_max_pool2d_with_indices = _adaptive_max_pool("adaptive_max_pool2d_with_indices")
adaptive_max_pool3d = _adaptive_max_pool("adaptive_max_pool3d")
adaptive_max_pool3d_with_indices = _adaptive_max_pool("adaptive_max_pool3d_with_indices")
fractional_max_pool2d = _fractional_max_pool("fractional_max_pool2d", 2)
fractional_max_pool2d_with_indices = _fractional_max_pool("fractional_max_pool2d_with_indices", 2)
fractional_max_pool3d = _fractional_max_pool("fractional_max_pool3d", 3)
fractional_max_pool3d_with_indices = _fractional_max_pool("fractional_max_pool3d_with_indices", 3)
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
