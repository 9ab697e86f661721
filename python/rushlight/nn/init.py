"""Ways to fill a parameter, in place and unseen by autograd. A seed gives PyTorch's numbers."""

from __future__ import annotations

import math
import warnings
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._deprecation import older_spelling as _older_spelling

_GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_GAINS |= {f"conv{kind}{dims}d": 1 for kind in ("", "_transpose") for dims in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a layer's weights that keeps the variance of its activations."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu" or isinstance(param, bool | str):
        raise ValueError(f"calculate_gain: no gain is known for {nonlinearity!r} with {param!r}")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.dim() < 2:
        raise ValueError(f"fan in and fan out need 2 or more dimensions, got {tensor.dim()}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    tensor.detach().fill_(val)
    return tensor


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """A normal distribution cut to [a, b], by rejection."""
    if not a <= b or not std > 0:
        raise ValueError(f"trunc_normal_: needs a <= b and std > 0, got {a=}, {b=}, {std=}")
    if tensor.is_meta:
        return tensor
    low, high = (a - mean) / std, (b - mean) / std
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    peak = min(max(0, low), high)

    def propose() -> tuple[Tensor, Tensor]:
        draws = rushlight.empty_like(tensor)
        if mass > 0.3:
            draws.normal_(mean, std, generator=generator)
            return draws, (draws < a) | (draws > b)
        # Most normal draws would miss so small an interval: draw on it, and thin by the density.
        draws.uniform_(a, b, generator=generator)
        log_density = (peak**2 - ((draws - mean) / std).square()) / 2
        chance = rushlight.empty_like(tensor).uniform_(generator=generator)
        return draws, chance.log() > log_density

    values, rejected = propose()
    while rejected.any():
        draws, missed = propose()
        values, rejected = rushlight.where(rejected, draws, values), rejected & missed
    tensor.detach().copy_(values)
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    if tensor.dim() != 2:
        raise ValueError(f"eye_: expected a matrix, got {tensor.dim()} dimensions")
    tensor.detach().zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes each group's channels through."""
    if tensor.dim() not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {tuple(tensor.shape)} is no weight of {groups} groups")
    centre = tensor.detach().zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
    centre.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    if not tensor.numel():
        warnings.warn("this tensor has no elements to initialise", stacklevel=3)
        return 1.0
    return calculate_gain(nonlinearity, slope) / math.sqrt(_calculate_correct_fan(tensor, mode))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with later dimensions flattened."""
    if tensor.dim() < 2:
        raise ValueError(f"orthogonal_: needs 2 or more dimensions, got {tensor.dim()}")
    if tensor.numel() and not tensor.is_meta:
        draws = tensor.new_empty(tensor.shape).flatten(1).normal_(generator=generator)
        wide = draws.shape[0] < draws.shape[1]
        q, r = rushlight.linalg.qr(draws.T if wide else draws)
        q = q * r.diagonal().sign() * gain  # Fixing the signs makes the distribution uniform.
        tensor.detach().copy_((q.T if wide else q).reshape(tensor.shape))
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal draws, with the fraction `sparsity` of each column set to zero."""
    if tensor.dim() != 2:
        raise ValueError(f"sparse_: expected a matrix, got {tensor.dim()} dimensions")
    rows = tensor.shape[0]
    for column in normal_(tensor, 0, std, generator).detach().unbind(1):
        column[rushlight.randperm(rows)[: math.ceil(sparsity * rows)]] = 0
    return tensor


constant = _older_spelling(constant_)
dirac = _older_spelling(dirac_)
eye = _older_spelling(eye_)
kaiming_normal = _older_spelling(kaiming_normal_)
kaiming_uniform = _older_spelling(kaiming_uniform_)
normal = _older_spelling(normal_)
orthogonal = _older_spelling(orthogonal_)
sparse = _older_spelling(sparse_)
uniform = _older_spelling(uniform_)
xavier_normal = _older_spelling(xavier_normal_)
xavier_uniform = _older_spelling(xavier_uniform_)


def _uniform_by_fan(fan: int, *tensors: Tensor | None) -> None:
    bound = 1 / math.sqrt(fan) if fan else 0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)


def _reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """The default of linear and convolutional layers: both uniform within 1 / sqrt(fan in)."""
    kaiming_uniform_(weight, math.sqrt(5))
    _uniform_by_fan(_calculate_correct_fan(weight, "fan_in"), bias)


def _reset_scale_and_shift(scale: Tensor | None, shift: Tensor | None) -> None:
    if scale is not None:
        ones_(scale)
    if shift is not None:
        zeros_(shift)
