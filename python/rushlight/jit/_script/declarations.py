"""Reads types from annotations and type comments, without evaluating any text."""

from __future__ import annotations

import ast
import builtins
import collections.abc
import enum
import numbers
import sys
import typing
from types import ModuleType, UnionType
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight.jit._script import types
from rushlight.jit._script.source import Definition, ScriptError
from rushlight.jit._script.terms import Namespace
from rushlight.jit._script.types import ANY, INT, NONE, STR, TENSOR, Type

_PLAIN: dict[Any, Type] = {
    None: NONE,
    type(None): NONE,
    Any: ANY,
    bool: types.BOOL,
    int: INT,
    float: types.FLOAT,
    complex: types.COMPLEX,
    numbers.Number: types.NUMBER,
    str: STR,
    rushlight.device: types.DEVICE,
    rushlight.dtype: INT,
    rushlight.layout: INT,
    rushlight.memory_format: INT,
    rushlight.Size: types.list_of(INT),
    _C.Generator: types.GENERATOR,
}
_GENERIC: dict[Any, str] = {
    list: "List",
    collections.abc.Sequence: "List",
    tuple: "Tuple",
    dict: "Dict",
    collections.OrderedDict: "Dict",
    typing.Optional: "Optional",
    typing.Union: "Union",
    UnionType: "Union",
    typing.Final: "Final",
    _C.Future: "Future",
}
# What a type comment may name without importing it.
IMPLIED: dict[str, Any] = {
    **{name: getattr(typing, name) for name in "Any Dict Final List Optional Tuple Union".split()},
    "Device": rushlight.device,
    "Future": _C.Future,
    "NoneType": None,
    "Tensor": Tensor,
    "number": numbers.Number,
}
_KEY_TYPES = (STR, TENSOR, types.DEVICE, *types.NUMBERS)

_RECORDS: dict[type, Type] = {}


def record_type(cls: Any) -> Type:
    """Of a named tuple's class. A field without an annotation holds a tensor."""
    if cls not in _RECORDS:
        given = getattr(cls, "__annotations__", {})
        lookup = module_names(cls)
        parts = tuple(read(given.get(name, Tensor), lookup) for name in cls._fields)
        made = Type("Tuple", parts, types.unused_name(cls), cls._fields, cls)
        _RECORDS[cls] = types.NAMED[made.name] = made
    return _RECORDS[cls]


def module_names(cls: type) -> Any:
    """Looks up a name as the module that defines the class would."""
    names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return collections.ChainMap(names, vars(builtins)).__getitem__


def read(annotation: Any, lookup: Any) -> Type:
    """The annotation is an object, a text or syntax."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        annotation = _parsed(annotation, "eval").body
    match annotation:
        case Type():
            return annotation
        case ast.Constant():
            return read(annotation.value, lookup)
        case ast.BinOp(left, ast.BitOr(), right):
            return types.union((read(left, lookup), read(right, lookup)))
        case ast.Subscript(generic, index):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            return _generic(_named(generic, lookup), parts, lookup)
        case ast.expr():
            return read(_named(annotation, lookup), lookup)
        case Namespace() if hasattr(annotation, "type"):
            return annotation.type
    if typing.get_origin(annotation):
        return _generic(annotation, typing.get_args(annotation), lookup)
    return _of_class(annotation)


def _parsed(text: str, mode: str) -> Any:
    try:
        return ast.parse(text.strip(), mode=mode)
    except (SyntaxError, ValueError):
        raise ScriptError(f"cannot read a type from {text!r}") from None


def _named(node: ast.expr, lookup: Any) -> Any:
    if isinstance(node, ast.Name):
        try:
            return lookup(node.id)
        except KeyError:
            if node.id in IMPLIED:
                return IMPLIED[node.id]
    elif isinstance(node, ast.Attribute):
        owner = _named(node.value, lookup)
        if isinstance(owner, Namespace):
            return owner.attribute(None, node.attr)
        if isinstance(owner, ModuleType) and hasattr(owner, node.attr):
            return getattr(owner, node.attr)
    raise ScriptError(f"unknown type name '{ast.unparse(node)}'")


def _generic(generic: Any, arguments: Any, lookup: Any) -> Type:
    origin = typing.get_origin(generic) or generic
    if (repeats := getattr(origin, "broadcasts_to", None)) is not None:
        return Type("List", (read(arguments[0], lookup),), origin=repeats)
    kind = _GENERIC.get(origin) if isinstance(origin, collections.abc.Hashable) else None
    if kind == "Tuple" and arguments and getattr(arguments[-1], "value", arguments[-1]) is ...:
        kind, arguments = "List", arguments[:1]
    parts = tuple(read(argument, lookup) for argument in arguments) if kind else ()
    match kind, parts:
        case "Optional", [item]:
            return types.optional(item)
        case "Union", _:
            return types.union(parts)
        case "Final", [item]:
            return item
        case ("List" | "Future", [_]) | ("Tuple", _):
            return Type(str(kind), parts)
        case "Dict", [key, _] if key in _KEY_TYPES:
            return Type("Dict", parts)
    shown = f"{kind}[{', '.join(map(str, parts))}]" if kind else generic
    raise ScriptError(f"scripts have no type {shown}")


def _of_class(cls: Any) -> Type:
    from rushlight.jit._script import classes

    if isinstance(cls, collections.abc.Hashable) and cls in _PLAIN:
        return _PLAIN[cls]
    if isinstance(cls, type):
        if issubclass(cls, Tensor) or cls.__name__ in _LEGACY_TENSORS:
            return TENSOR
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return record_type(cls)
        if issubclass(cls, enum.Enum) and issubclass(cls, int | str):
            return INT if issubclass(cls, int) else STR
        if issubclass(cls, enum.Enum) or classes.is_scriptable(cls):
            return classes.type_of(typing.cast(Any, cls))
    raise ScriptError(f"scripts have no type {getattr(cls, '__name__', cls)}")


_LEGACY_TENSORS = {f"{kind}Tensor" for kind in rushlight._TENSOR_KINDS.split()}


def required_type(definition: Definition, annotation: Any) -> Type:
    return read(annotation, definition.lookup)


def optional_type(definition: Definition, annotation: Any) -> Type | None:
    """None for a type that only the compiler can hold, such as a function or a module."""
    try:
        return required_type(definition, annotation)
    except ScriptError:
        return None


def annotations_of(definition: Definition) -> dict[str, Any]:
    """Not yet read; by parameter, and under "return"."""
    syntax, parameters = definition.syntax, definition.parameters
    found: dict[str, Any] = {p.arg: p.annotation or p.type_comment for p in parameters}
    found["return"] = getattr(syntax, "returns", None)
    if comment := getattr(syntax, "type_comment", None):
        signature = _parsed(comment, "func_type")
        given = [a for a in signature.argtypes if getattr(a, "value", None) is not ...]
        if len(given) not in (0, len(parameters), len(parameters) - 1):
            counts = f"{len(given)} types for {len(parameters)} parameters"
            raise ScriptError(f"the type comment gives {counts}").locate(definition.source, syntax)
        found |= zip((p.arg for p in reversed(parameters)), reversed(given), strict=False)
        found["return"] = signature.returns
    return {name: x for name, x in found.items() if x is not None} | definition.annotations
