"""Works out an operator's schema from a function's annotations."""

from __future__ import annotations

import collections.abc
import inspect
import typing
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Any

import rushlight

_TYPES = {
    rushlight.Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    rushlight.dtype: "ScalarType",
    rushlight.device: "Device",
}
_RETURNS = ("Tensor", "Tensor[]", "SymInt", "float", "bool", "Scalar")


def _type_text(annotation: Any, what: str) -> str:
    origin, parts = typing.get_origin(annotation), set(typing.get_args(annotation))
    if origin in (list, collections.abc.Sequence) and len(parts) == 1:
        return _type_text(parts.pop(), what) + "[]"
    if origin in (typing.Union, UnionType):
        optional = "?" if NoneType in parts else ""
        parts.discard(NoneType)
        if len(parts) == 1:
            return _type_text(parts.pop(), what) + optional
        if parts <= {int, float, bool}:
            return "Scalar" + optional
    if annotation not in _TYPES:
        raise ValueError(
            f"infer_schema: {what} has the unsupported type {annotation}: use Tensor, int, float, "
            "bool, str, dtype or device, a list of the first four, or an Optional"
        )
    return _TYPES[annotation]


def _default_text(value: Any, name: str) -> str:
    if isinstance(value, str | rushlight.device):
        return f'"{value}"'
    if value is None or isinstance(value, int | float | rushlight.dtype):
        return str(value).removeprefix("torch.")
    raise ValueError(f"infer_schema: parameter {name} has the unsupported default {value!r}")


def _returns_text(annotation: Any) -> str:
    if annotation is NoneType:
        return "()"
    is_tuple = typing.get_origin(annotation) is tuple
    parts = typing.get_args(annotation) if is_tuple else [annotation]
    texts = [_type_text(part, "the return") for part in parts]
    if not all(text in _RETURNS for text in texts):
        raise ValueError(f"infer_schema: the return has the unsupported type {annotation}")
    return f"({', '.join(texts)})" if is_tuple else texts[0]


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: str | Iterable[str],
    op_name: str | None = None,
) -> str:
    """`mutates_args` names the tensors that are written to. "unknown" stands for all of them."""
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(f'mutates_args must be a list of names or "unknown", not {mutates_args!r}')
    parameters = inspect.signature(prototype_function).parameters
    hints = typing.get_type_hints(
        prototype_function, localns={"torch": rushlight, "Tensor": rushlight.Tensor}
    )
    written = set() if mutates_args == "unknown" else set(mutates_args)
    if unknown := written - set(parameters):
        raise ValueError(f"infer_schema: {unknown} in mutates_args are not among the parameters")
    if missing := [name for name in (*parameters, "return") if name not in hints]:
        raise ValueError(f"infer_schema: {missing} must have a type annotation")

    texts: list[str] = []
    for position, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"infer_schema: {parameter} is positional-only or variadic")
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in texts:
            texts.append("*")
        text = _type_text(hints[name], f"parameter {name}")
        if name in written and not text.startswith("Tensor"):
            raise ValueError(f"infer_schema: {name} is in mutates_args, but is not a Tensor")
        if name in written or mutates_args == "unknown":
            text = text.replace("Tensor", f"Tensor(a{position}!)")
        has_default = parameter.default is not parameter.empty
        default = f"={_default_text(parameter.default, name)}" if has_default else ""
        texts.append(f"{text} {name}{default}")
    return f"{op_name or ''}({', '.join(texts)}) -> {_returns_text(hints['return'])}"
