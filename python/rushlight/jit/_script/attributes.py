"""`x.name` and `x.name = y`."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from rushlight import Tensor
from rushlight.jit._script import (
    calls,
    containers,
    control,
    known,
    operators,
    tensors,
    text,
)
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Choice, Dynamic, Handler, Namespace, Record, Term
from rushlight.jit._script.types import Type

_CLASSES: dict[str, type] = {"List": list, "Tuple": tuple, "Dict": dict, "str": str}


class NoAttribute(ScriptError):
    """What `hasattr` and `getattr` with a default recover from."""


def missing(c: Compiler, owner: Any, name: str) -> NoAttribute:
    advice = "; test it against None first" * (operators.kind_of(c, owner) == "Optional")
    return NoAttribute(f"{c.describe(owner)} has no attribute '{name}'{advice}")


def has(c: Compiler, owner: Any, name: str) -> bool:
    try:
        get(c, owner, name)
    except NoAttribute:
        return False
    return True


def get(c: Compiler, owner: Any, name: str) -> Any:
    owner = c.present(owner)
    if isinstance(owner, Namespace):
        return owner.attribute(c, name)
    if isinstance(owner, Choice):
        return control.for_each_option(c, owner, lambda option: get(c, option, name))
    kind = operators.kind_of(c, owner)
    if kind == "Object" and isinstance(owner, Dynamic) and owner.type.origin:
        return owner.type.origin.attribute(c, owner, name)
    if isinstance(owner, Record) and name in owner.type.fields:
        return owner[owner.type.fields.index(name)]
    if kind == "Tensor":
        return tensors.attribute(c, owner, name)
    if not c.is_trusted:
        # An archive's enums are read as their values.
        if name == "value" and kind in ("int", "float", "str"):
            return owner
        raise missing(c, owner, name)
    if isinstance(owner, Record):
        if name == "_replace":
            return Handler(containers.method, owner, name)
        if owner.type.origin and not hasattr(tuple, name):
            return of_class(c, owner.type.origin.__mro__, owner, name)
    if kind == "str" and name == "format":
        return Handler(text.format_method, owner)
    if kind == "str" and type(owner) in (str, Dynamic) and hasattr(str, name):
        return Handler(_string_method, owner, name)
    if kind in ("List", "Tuple", "Dict") and hasattr(_CLASSES[kind], name):
        return Handler(containers.method, owner, name)
    if isinstance(owner, Term):
        return _of_value(c, owner, kind, name)
    try:
        return known.lift(getattr(owner, name))
    except AttributeError:
        raise missing(c, owner, name) from None


def _of_value(c: Compiler, owner: Any, kind: str, name: str) -> Any:
    match kind, name:
        case "Device", "type" | "index":
            return c.operator(f"prim::{name}", owner)
        case "Future", "wait":
            return Handler(lambda c, future: c.operator("aten::wait", future), owner)
        case "int", "is_floating_point":
            return c.operator(
                "aten::is_floating_point", c.operator("aten::empty", [0], dtype=owner)
            )
    raise missing(c, owner, name)


def _string_method(c: Compiler, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from rushlight.jit._script.iteration import collect

    if name == "join" and len(args) == 1:
        args = (collect(c, args[0]),)
    if known.can_fold(c, (owner, *args, *kwargs.values())):
        return known.fold(c, getattr(owner, name), *args, **kwargs)
    return c.operator(f"aten::{name}", owner, *args, **kwargs)


def of_class(c: Compiler, classes: tuple[type, ...], receiver: Any, name: str) -> Any:
    """What the first of these classes to define the name gives an instance."""
    for cls in classes:
        if name in vars(cls):
            found = vars(cls)[name]
            break
    else:
        raise missing(c, receiver, name)
    if isinstance(found, property | functools.cached_property):
        getter = found.fget if isinstance(found, property) else found.func
        return calls.call(c, getter, [receiver], {})
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return calls.bound(found.__func__, classes[0])
    is_method = isinstance(found, FunctionType) or hasattr(found, "__wrapped__")
    return calls.bound(found, receiver) if is_method else known.lift(found)


def assign(c: Compiler, owner: Any, name: str, term: Any, declared: Type | None = None) -> None:
    found = c.type_of(owner)
    if isinstance(owner, Tensor | Dynamic) and operators.kind_of(c, owner) == "Tensor":
        if name == "requires_grad":
            c.operator("aten::requires_grad_", owner, term)
            return
    elif found and found.kind == "Object" and found.origin:
        type = found.origin.type_to_assign(c, name, term, declared)
        # A new object's attribute takes the type of its first value.
        value = c.exact_value(c.conform(term, type, f"the attribute '{name}'"), type)
        c.node("prim::SetAttr", [c.value(owner), value], name=name)
        return
    raise ScriptError(f"a script cannot set the attribute '{name}' of {c.describe(owner)}")
