"""Shares tensors with other array libraries, without copies."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._missing import missing_names as _missing_names

to_dlpack = _C._to_dlpack


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """From an object with `__dlpack__`, or from a capsule, which can be used once."""
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = ext_tensor.__dlpack__()
    shared = _C._from_dlpack(capsule)
    result = shared.to(device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: copy=False, but moving to {device} needs a copy")
    return result


__getattr__ = _missing_names(__name__)
