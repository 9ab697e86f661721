"""The example that `export` is given: its arguments, their names and their dynamic axes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rushlight import Tensor
from rushlight.export import Dim
from rushlight.utils._pytree import tree_leaves

Axes = dict[str, dict[int, str]]


def split_arguments(
    args: Any, kwargs: Mapping[str, Any] | None, names: Sequence[str]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A dict at the end of `args` holds keywords, if its keys are the names of later parameters."""
    args = tuple(args) if isinstance(args, tuple) else (args,)
    keywords = dict(kwargs or {})
    if args and isinstance(args[-1], Mapping) and not keywords:
        rest = names[len(args) - 1 :]
        if not rest or all(key in rest for key in args[-1]):
            args, keywords = args[:-1], dict(args[-1])
    return args, {name: keywords[name] for name in names if name in keywords} | keywords


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def leaves_of(value: Any) -> Iterator[Any]:
    for leaf in tree_leaves(value):
        if isinstance(leaf, Mapping):
            yield from leaves_of(list(leaf.values()))
        elif dataclasses.is_dataclass(leaf):
            yield from leaves_of([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        else:
            yield leaf


def _described(value: Any, shape: Any) -> Iterator[tuple[Any, Any]]:
    """Each leaf, with its part of an entry of `dynamic_shapes`."""
    if isinstance(value, Tensor) or shape is None:
        yield from ((leaf, shape) for leaf in tree_leaves(value))
    elif isinstance(value, Mapping) and isinstance(shape, Mapping):
        for key, item in value.items():
            yield from _described(item, shape.get(key))
    elif isinstance(value, tuple | list) and isinstance(shape, tuple | list):
        for pair in zip(value, shape, strict=True):
            yield from _described(*pair)
    else:
        yield from ((leaf, None) for leaf in tree_leaves(value))


def _labels(name: str, axes: Any) -> dict[int, str]:
    labels = {}
    for axis, dim in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
        if dim in (Dim.AUTO, Dim.DYNAMIC):
            labels[axis] = f"{name}_{axis}"
        elif isinstance(dim, str | Dim):
            labels[axis] = dim if isinstance(dim, str) else dim.__name__
        elif dim is not None and dim is not Dim.STATIC and not isinstance(dim, int):
            raise ValueError(f"axis {axis} of {name!r} must be a name, a Dim or None, not {dim!r}")
    return labels


def describe_inputs(
    arguments: Mapping[str, Any],
    is_input: Callable[[Any], bool],
    input_names: Sequence[str],
    dynamic_axes: Mapping[str, Any],
    dynamic_shapes: Any,
) -> tuple[list[str], Axes]:
    """The name of each input of the file, and the dynamic axes of its inputs and outputs."""
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(arguments, dynamic_shapes or (), strict=False))
    if unknown := [name for name in dynamic_shapes if name not in arguments]:
        raise ValueError(f"dynamic_shapes names {unknown}, but the arguments are {[*arguments]}")
    names: list[str] = []
    axes: Axes = {}
    for parameter, value in arguments.items():
        leaves = [x for x in _described(value, dynamic_shapes.get(parameter)) if is_input(x[0])]
        for position, (_, shape) in enumerate(leaves):
            own = parameter if len(leaves) == 1 else f"{parameter}_{position}"
            names.append(input_names[len(names)] if len(names) < len(input_names) else own)
            if shape is not None:
                axes[names[-1]] = _labels(names[-1], shape)
    for name, given in dynamic_axes.items():
        axes[name] = axes.get(name, {}) | _labels(
            name, given if isinstance(given, Mapping) else dict.fromkeys(given, Dim.DYNAMIC)
        )
    return [*names, *input_names[len(names) :]], {name: x for name, x in axes.items() if x}
