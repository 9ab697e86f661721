"""Window functions of `M` points.

A symmetric window suits filter design. With `sym=False` it is periodic, for spectral analysis: the
symmetric window of `M + 1` points without its last. All take `dtype`, `layout`, `device` and
`requires_grad` as the other constructors do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import Tensor

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _window(
    points: int,
    sym: bool,
    shape: Callable[[Tensor, int], Tensor],
    *,
    dtype: rushlight.dtype | None = None,
    layout: rushlight.layout = rushlight.strided,
    device: rushlight.device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`shape(offsets, width)` is given each point's offset from the middle, in float64."""
    dtype = dtype or rushlight.get_default_dtype()
    if points < 0:
        raise ValueError(f"a window's length cannot be negative, but got M={points}")
    if layout != rushlight.strided or dtype not in (rushlight.float32, rushlight.float64):
        raise ValueError(f"a window is strided float32 or float64, but got {layout} and {dtype}")
    width = points - 1 if sym or points == 1 else points
    offsets = rushlight.arange(points, dtype=rushlight.float64, device=device) - width / 2
    return shape(offsets, width).to(dtype).requires_grad_(requires_grad)


def _check_positive(name: str, value: float) -> None:
    if value <= 0:
        raise ValueError(f"{name} must be positive, but it is {value}")


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """Falls by a factor of e for every `tau` points from `center`."""
    _check_positive("tau", tau)
    if sym and center is not None:
        raise ValueError(f"a symmetric window cannot be moved, but got center={center}")

    def shape(offsets: Tensor, width: int) -> Tensor:
        distances = offsets if center is None else offsets + (width / 2 - center)
        return (-distances.abs() / tau).exp()

    return _window(M, sym, shape, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Half a period of a cosine."""
    return _window(
        M, sym, lambda offsets, width: (offsets * math.pi / (width + 1)).cos(), **options
    )


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell curve whose standard deviation is `std` points."""
    _check_positive("std", std)
    return _window(M, sym, lambda offsets, _: (-((offsets / std) ** 2) / 2).exp(), **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """A larger `beta` lowers the side lobes and widens the main one."""
    if beta < 0:
        raise ValueError(f"beta cannot be negative, but it is {beta}")

    def shape(offsets: Tensor, _: int) -> Tensor:
        return rushlight.kaiser_window(M, not sym, beta, dtype=offsets.dtype, device=offsets.device)

    return _window(M, sym, shape, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _window(M, sym, lambda offsets, width: 1 - offsets.abs() * 2 / max(width, 1), **options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """A sum of cosines about the middle, where `a[k]` weighs the one with k periods."""
    weights = list(a)
    if not weights:
        raise ValueError("a window needs at least one coefficient in `a`")

    def shape(offsets: Tensor, width: int) -> Tensor:
        if width == 0:
            return rushlight.ones_like(offsets)
        angles = offsets * (2 * math.pi / width)
        waves = [(angles * k).cos() * weight for k, weight in enumerate(weights)]
        return rushlight.stack(waves).sum(0)

    return _window(M, sym, shape, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """A cosine raised to the mean height `alpha`."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The raised cosine that cancels its first side lobe."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The raised cosine that ends at zero."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Three cosines, with lower side lobes than `hamming`."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The four cosines with the lowest side lobes."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)
