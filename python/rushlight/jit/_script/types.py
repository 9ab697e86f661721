"""Types as the front end knows them: a graph's, with unions and the classes behind names."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rushlight import _C


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    parts: tuple[Type, ...] = ()
    # Of an object or a named tuple.
    name: str = ""
    fields: tuple[str, ...] = ()
    # A named tuple's Python class, or what knows an object's attributes and methods.
    origin: Any = field(default=None, compare=False)
    # How many types it is made of, counting a shared part at each of its places.
    size: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", 1 + sum(part.size for part in self.parts))

    @property
    def item(self) -> Type:
        return self.parts[-1]

    def __str__(self) -> str:
        if self.name or not (self.parts or self.kind == "Tuple"):
            return self.name.removeprefix("__torch__.") or self.kind
        return f"{self.kind}[{', '.join(map(str, self.parts)) or '()'}]"


ANY, NONE, TENSOR, BOOL, INT, FLOAT, COMPLEX, NUMBER, STR, DEVICE, GENERATOR = map(
    Type, "Any None Tensor bool int float complex number str Device Generator".split()
)
NUMBERS = BOOL, INT, FLOAT, COMPLEX, NUMBER

# The named tuples and scripted classes of this process, by their names in graphs.
NAMED: dict[str, Type] = {}

_KINDS = {
    "Any": "AnyType",
    "None": "NoneType",
    "Tensor": "TensorType",
    "bool": "BoolType",
    "int": "IntType",
    "float": "FloatType",
    "complex": "ComplexType",
    "number": "NumberType",
    "str": "StringType",
    "Device": "DeviceObjType",
    "Generator": "GeneratorType",
    "List": "ListType",
    "Dict": "DictType",
    "Optional": "OptionalType",
    "Future": "FutureType",
    "Tuple": "TupleType",
    "Object": "ClassType",
}
_KINDS_BY_CLASS = {name: kind for kind, name in _KINDS.items()}


def list_of(item: Type) -> Type:
    return Type("List", (item,))


def optional(item: Type) -> Type:
    return item if item.kind in ("Optional", "None", "Any") else Type("Optional", (item,))


def members(type: Type) -> tuple[Type, ...]:
    """The types that a value of this one may have."""
    if type.kind == "Optional":
        return (NONE, *members(type.item))
    return type.parts if type.kind == "Union" else (type,)


def union(choices: Iterable[Type]) -> Type:
    distinct = [*dict.fromkeys(member for choice in choices for member in members(choice))]
    if ANY in distinct:
        return ANY
    others = [member for member in distinct if member != NONE]
    if not others:
        return NONE
    rest = others[0] if len(others) == 1 else Type("Union", tuple(others))
    return optional(rest) if NONE in distinct else rest


def is_subtype(type: Type, other: Type) -> bool:
    if type is other or type == other or other == ANY:
        return True
    if type.kind in ("Optional", "Union"):
        return all(is_subtype(member, other) for member in members(type))
    if other.kind in ("Optional", "Union"):
        return any(is_subtype(type, member) for member in members(other))
    if other == NUMBER:
        return type in NUMBERS
    return (
        type.kind == other.kind in ("Tuple", "Future")
        and other.name in ("", type.name)
        and len(type.parts) == len(other.parts)
        and all(map(is_subtype, type.parts, other.parts))
    )


def unify(a: Type, b: Type) -> Type | None:
    """The type that holds the values of both, where a program need not have declared it."""
    if is_subtype(a, b):
        return b
    if is_subtype(b, a):
        return a
    if NONE in (a, b):
        return union((a, b))
    if "Optional" in (a.kind, b.kind):
        item = unify(*(type.item if type.kind == "Optional" else type for type in (a, b)))
        return item and optional(item)
    if a.kind == b.kind == "Tuple" and len(a.parts) == len(b.parts):
        parts: Any = tuple(map(unify, a.parts, b.parts))
        return Type("Tuple", parts) if all(parts) else None
    return None


@functools.cache
def _plain(kind: str) -> Any:
    return _C.JitType.parse({"None": "NoneType", "number": "Scalar"}.get(kind, kind))


def to_graph(type: Type) -> Any:
    """A union becomes a number, if it holds only numbers, and otherwise Any."""
    if type.kind == "Union":
        return to_graph(NUMBER if all(part in NUMBERS for part in type.parts) else ANY)
    parts = [to_graph(part) for part in type.parts]
    if type.kind == "Optional" and parts[0].kind() == "AnyType":
        return parts[0]
    if type.kind == "Tuple":
        return _C.JitType.tuple(parts, type.name, type.fields)
    if type.kind == "Object":
        return _C.JitType.object(type.name)
    if parts:
        return getattr(_C.JitType, type.kind.lower())(*parts)
    return _plain(type.kind)


def from_graph(type: Any, named: dict[str, Type]) -> Type:
    kind = _KINDS_BY_CLASS[type.kind()]
    if kind == "Tensor":
        return TENSOR
    parts = tuple(from_graph(part, named) for part in type.containedTypes())
    if kind in ("Tuple", "Object") and (name := type.name()):
        fields = tuple(type.fields()) if kind == "Tuple" else ()
        return named.get(name) or Type(kind, parts, name, fields)
    return Type(kind, parts)


def unused_name(cls: type) -> str:
    """A name in graphs for the class, which no other named type has."""
    base = "__torch__." + ("" if cls.__module__ == "__main__" else f"{cls.__module__}.")
    name = f"{base}{cls.__name__}"
    return f"{base}___torch_mangle_{len(NAMED)}.{cls.__name__}" if name in NAMED else name
