"""cdist, which names its method in words."""

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = ["cdist"]

_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _MODES[0]) -> Tensor:
    if compute_mode not in _MODES:
        raise ValueError(f"cdist: expected a compute_mode among {_MODES}, but got {compute_mode!r}")
    return ops.cdist(x1, x2, p, _MODES.index(compute_mode))
