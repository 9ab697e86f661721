"""Turns samples into tensors, keeping the dicts, tuples and lists that hold them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import rushlight
from rushlight import Tensor


def _is_numpy(value: object) -> bool:
    numpy_types = {kind.__name__ for kind in type(value).__mro__ if kind.__module__ == "numpy"}
    return bool(numpy_types & {"ndarray", "generic"}) and not isinstance(value, str | bytes)


def _is_numeric(array: Any) -> bool:
    return array.dtype.kind not in "SUO"


def _rebuilt_mapping(model: Any, value_at: Callable[[Any], Any]) -> Any:
    values = {key: value_at(key) for key in model}
    if isinstance(model, MutableMapping):
        clone = copy.copy(model)  # Keeps whatever else the subclass holds.
        clone.update(values)
        return clone
    try:
        return type(model)(values)
    except TypeError:
        return values


def _rebuilt_sequence(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        return type(model)(items)
    except TypeError:
        return items


def default_convert(data: Any) -> Any:
    """One sample, with NumPy's numbers and arrays as tensors."""
    if _is_numpy(data):
        return rushlight.as_tensor(data) if _is_numeric(data) else data
    if isinstance(data, Mapping):
        return _rebuilt_mapping(data, lambda key: default_convert(data[key]))
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _rebuilt_sequence(data, list(map(default_convert, data)))
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """Samples of one structure, as that structure with a leading batch dimension on each leaf."""
    first = batch[0]
    if isinstance(first, Tensor):
        return rushlight.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float):
        return rushlight.tensor(
            batch, dtype=rushlight.float64 if isinstance(first, float) else None
        )
    if _is_numpy(first) and _is_numeric(first):
        return rushlight.stack([rushlight.as_tensor(sample) for sample in batch])
    if isinstance(first, Mapping):
        return _rebuilt_mapping(first, lambda key: default_collate([x[key] for x in batch]))
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: samples differ in length: {sorted(lengths)}")
        return _rebuilt_sequence(first, list(map(default_collate, zip(*batch, strict=True))))
    found = f"an array of {first.dtype}" if _is_numpy(first) else type(first)
    raise TypeError(
        f"default_collate: takes tensors, arrays, numbers, dicts and lists, got {found}"
    )
