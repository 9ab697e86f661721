"""PyTorch's names for the layers of its dispatch, which libraries gather into sets at import."""

from __future__ import annotations

import enum

DispatchKey = enum.Enum(
    "DispatchKey",
    "ADInplaceOrView AutocastCPU AutocastCUDA AutocastXPU Autograd AutogradCPU AutogradCUDA CPU "
    "CUDA CompositeExplicitAutograd CompositeImplicitAutograd Functionalize Meta Python",
)


class DispatchKeySet:
    def __init__(self, *keys: DispatchKey) -> None:
        self._keys = frozenset(keys)

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(*self._keys, *other._keys)

    def has(self, key: DispatchKey) -> bool:
        return key in self._keys
