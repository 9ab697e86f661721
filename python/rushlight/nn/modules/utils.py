"""What the built-in layers share."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import rushlight
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

Size = int | Sequence[int]


class Layer(Module):
    """A module that keeps its options as attributes, and prints those named in `_shown`."""

    _shown = ""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self, names: str) -> list[str]:
        return [f"{name}={getattr(self, name)}" for name in names.split()]

    def _changed(self, **defaults: Any) -> list[str]:
        return self._options(" ".join(n for n, x in defaults.items() if getattr(self, n) != x))

    def extra_repr(self) -> str:
        return ", ".join(self._options(self._shown))


def new_parameter(shape: Size, device: Any, dtype: Any, wanted: bool = True) -> Any:
    """An uninitialised parameter, or None if it is not wanted."""
    return Parameter(rushlight.empty(shape, device=device, dtype=dtype)) if wanted else None


def _to_tuple(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(count: int, name: str = "parse") -> Any:
    return functools.partial(_to_tuple, count)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strips a prefix such as "module." from the keys, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for key in [key for key in metadata if f"{key}.".startswith(prefix)]:
        metadata[key[len(prefix) :]] = metadata.pop(key)
