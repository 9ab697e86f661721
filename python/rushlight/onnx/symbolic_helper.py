"""Helpers for a program's own symbolics, under the names that such programs import."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import _C
from rushlight.onnx.errors import OnnxExporterError

_READERS: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "f": float,
    "b": bool,
    "s": str,
    "t": lambda tensor: tensor,
    "is": lambda items: [int(item) for item in items],
    "fs": lambda items: [float(item) for item in items],
}


def _is_value(x: object) -> bool:
    return isinstance(x, _C.Value)


def _is_none(x: Any) -> bool:
    return x is None or (_is_value(x) and x.type().kind() == "NoneType")


def _unpack_list(value: _C.Value) -> list[_C.Value]:
    if value.node().kind() != "prim::ListConstruct":
        raise OnnxExporterError("the symbolic needs a list whose length is fixed")
    return list(value.node().inputs())


def _is_constant(value: Any) -> bool:
    if not _is_value(value):
        return True
    if value.node().kind() == "prim::ListConstruct":
        return all(map(_is_constant, _unpack_list(value)))
    return value.node().kind() in ("onnx::Constant", "prim::Constant")


def _constant_of(value: _C.Value) -> Any:
    if value.node().kind() == "prim::ListConstruct":
        return [_constant_of(item) for item in _unpack_list(value)]
    return value.node()["value"]


def _parse_arg(value: Any, desc: str, arg_name: str | None = None) -> Any:
    """`desc` is "v" for the value itself, or the kind of constant: i, f, b, s, t, is or fs."""
    if desc in ("v", "none") or not _is_value(value):
        return value
    if _is_none(value):
        return None
    if not _is_constant(value):
        raise OnnxExporterError(
            f"the symbolic needs {arg_name or 'an argument'} to be a constant, but it is computed"
        )
    return _READERS[desc](_constant_of(value))


_get_const = _parse_arg


def _maybe_get_const(value: Any, descriptor: str) -> Any:
    return _parse_arg(value, descriptor) if _is_constant(value) else value


def parse_args(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives a symbolic its arguments as `_parse_arg` reads them, with one kind for each."""

    def decorate(symbolic: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(symbolic)
        def call(g: Any, *args: Any, **kwargs: Any) -> Any:
            if len(args) > len(kinds):
                raise OnnxExporterError(
                    f"{symbolic.__name__} got {len(args)} arguments, and parse_args names "
                    f"{len(kinds)}"
                )
            return symbolic(g, *map(_parse_arg, args, kinds), **kwargs)

        return call

    return decorate


def _get_tensor_rank(x: _C.Value) -> int | None:
    return x.type().dim()


def _get_tensor_sizes(x: _C.Value, allow_nonstatic: bool = True) -> list[int | None] | None:
    return x.type().varyingSizes() if allow_nonstatic else x.type().sizes()


def _get_tensor_dim_size(x: _C.Value, dim: int) -> int | None:
    sizes = _get_tensor_sizes(x)
    return sizes[dim] if sizes else None


def _unsqueeze_helper(g: Any, input: _C.Value, axes_i: Sequence[int]) -> Any:
    return g.op("Unsqueeze", input, rushlight.tensor(axes_i, dtype=rushlight.int64))


def _squeeze_helper(g: Any, input: _C.Value, axes_i: Sequence[int]) -> Any:
    return g.op("Squeeze", input, rushlight.tensor(axes_i, dtype=rushlight.int64))
