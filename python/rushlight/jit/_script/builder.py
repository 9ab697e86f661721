"""Writes a graph: makes nodes and blocks, and turns terms into values and back."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import rushlight
from rushlight import _C, Tensor
from rushlight.jit._script import types
from rushlight.jit._script.source import MAX_DEPTH, ScriptError, Steps, UnsupportedError
from rushlight.jit._script.terms import (
    UNSET,
    Choice,
    Draft,
    Dynamic,
    Instance,
    Record,
    Term,
    Unreachable,
    usable,
)
from rushlight.jit._script.types import BOOL, FLOAT, INT, NUMBER, STR, TENSOR, Type

_CONSTANT_TYPES: dict[Any, Type] = {
    type(None): types.NONE,
    bool: BOOL,
    int: INT,
    float: FLOAT,
    complex: types.COMPLEX,
    str: STR,
    rushlight.device: types.DEVICE,
    rushlight.dtype: INT,
    rushlight.layout: INT,
    rushlight.memory_format: INT,
    range: types.list_of(INT),
}
# What one number must pass through to stand for another.
_CONVERSIONS = {
    (INT, FLOAT): "aten::Float",
    (BOOL, INT): "aten::Int",
    (NUMBER, FLOAT): "aten::Float",
    (NUMBER, INT): "aten::Int",
}


@dataclass(eq=False)
class Scope:
    """A block that is being written."""

    block: Any
    parent: Scope | None = None
    # Whether it may run any number of times, or at another time, for one run of its parent.
    repeats: bool = False
    # Whether its nodes have been moved out into its parent.
    is_hoisted: bool = False


@functools.cache
def schemas_of(kind: str) -> list[Any]:
    return _C._jit_get_schemas_for_operator(kind)


def has_operator(kind: str) -> bool:
    if not schemas_of(kind):  # A program may have registered it since.
        schemas_of.cache_clear()
    return bool(schemas_of(kind))


class Builder:
    def __init__(self, named: dict[str, Type], steps: Steps | None = None) -> None:
        self.graph = _C.Graph()
        self.scope = Scope(self.graph.block())
        self.named = named
        self.depth = 0
        self._steps = steps

    def step(self, count: int = 1) -> None:
        if self._steps:
            self._steps.take(count)

    @property
    def is_lenient(self) -> bool:
        """Whether the code at hand is the library's, which was not written to be type-checked."""
        return False

    # Blocks

    def open(self, node: Any, repeats: bool = False) -> Scope:
        return Scope(node.addBlock(), self.scope, repeats)

    @contextlib.contextmanager
    def inside(self, scope: Scope, before: Any = None) -> Iterator[None]:
        outer, point = self.scope, self.graph.insertPoint()
        self.scope = scope
        self.graph.setInsertPoint(before or scope.block.returnNode())
        try:
            yield
        finally:
            self.scope = outer
            self.graph.setInsertPoint(point)

    @contextlib.contextmanager
    def deeper(self) -> Iterator[None]:
        if self.depth >= MAX_DEPTH:
            raise ScriptError(
                f"branches, loops and calls nest more than {MAX_DEPTH} deep; "
                "a function that calls itself cannot be scripted"
            )
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def hoist(self, scope: Scope) -> None:
        """Moves a block's nodes to the insert point, which follows the block's owner."""
        point = self.graph.insertPoint()
        for node in list(scope.block.nodes()):
            node.moveBefore(point)
        scope.is_hoisted = True

    # Nodes

    def node(
        self, kind: str, inputs: Sequence[Any] = (), outputs: Sequence[Type] = (), **attributes: Any
    ) -> Any:
        self.step(1 + sum(type.size for type in outputs))
        node = self.graph.insertNode(
            self.graph.create(kind, inputs, [*map(types.to_graph, outputs)])
        )
        for name, value in attributes.items():
            node.ival_(name, value)
        return node

    def add_output(self, node: Any, type: Type) -> Any:
        self.step(type.size)
        return node.addOutput(types.to_graph(type))

    def add_input(self, block: Any, type: Type) -> Any:
        return self.add_output(block.paramNode(), type)

    def emit(self, kind: str, inputs: Sequence[Any], type: Type, **attributes: Any) -> Any:
        """The term for the one output of a new node."""
        return self.term(self.node(kind, inputs, [type], **attributes).output(), type)

    def operator(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        if not has_operator(kind):
            raise UnsupportedError(f"Rushlight has no operator {kind}")
        try:
            result = self._insert_call(kind, args, kwargs)
        except ScriptError:
            if not self.is_lenient or not any(map(_is_optional, (*args, *kwargs.values()))):
                raise
            result = self._insert_call(kind, [*map(self.present, args)], kwargs)
        node = result.node()
        if node.kind() != "prim::TupleConstruct":
            return self.term(result)
        results, fields = tuple(map(self.term, node.inputs())), tuple(result.type().fields())
        node.destroy()
        return Record.of(Type("Tuple", fields=fields), results) if fields else results

    def _insert_call(self, kind: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        values = [self.value(arg) for arg in args]
        keywords = {name: self.value(arg) for name, arg in kwargs.items()}
        try:
            return self.graph.insert(kind, values, keywords)
        except TypeError as error:
            raise ScriptError(str(error).rstrip()) from None

    def throw(self, message: Any, exception: Any) -> NoReturn:
        """The exception is a class, or the name of one."""
        if isinstance(exception, type):
            exception = f"{exception.__module__}.{exception.__name__}"
        self.node("prim::RaiseException", [self.value(message), self.value(exception)])
        raise Unreachable

    def cast(self, term: Dynamic, type: Type) -> Any:
        return self.emit("prim::unchecked_cast", [term.value], type)

    def present(self, term: Any) -> Any:
        """Takes an optional value of the library's to be there, as its code has made sure."""
        return self.cast(term, term.type.item) if self.is_lenient and _is_optional(term) else term

    # Drafts

    def draft(self, contents: list[Any] | dict[Any, Any]) -> Draft:
        return Draft(contents, self.scope)

    def _scopes_to(self, draft: Draft) -> list[Scope]:
        """From the current scope out to the draft's, which comes last."""
        while draft.home.is_hoisted and draft.home.parent:
            draft.home = draft.home.parent
        path = [self.scope]
        while path[-1] is not draft.home and path[-1].parent:
            path.append(path[-1].parent)
        return path

    def contents(self, term: Any) -> Any:
        """The tuple, list or dict of terms that a container is sure to hold, or else None."""
        held = term.contents if isinstance(term, Draft) and not term.built else term
        self.step(len(held) if isinstance(held, tuple | list | dict) else 1)
        if not isinstance(term, Draft):
            return term if isinstance(term, tuple | list | dict) else None
        may_change = not term.built and any(s.repeats for s in self._scopes_to(term)[:-1])
        if may_change and self.type_of(term):
            self.build(term)
        return None if term.built else term.contents

    def editable(self, term: Any) -> Any:
        """The contents of a draft that can be changed in the compiler alone, or else None."""
        is_local = isinstance(term, Draft) and not term.built and len(self._scopes_to(term)) == 1
        return term.contents if is_local else None

    def build(self, draft: Draft) -> Dynamic:
        """Makes the container in its own block, ahead of any branch or loop that is open there."""
        if not draft.built:
            type, path = self.required_type(draft), self._scopes_to(draft)
            before = path[-2].block.owningNode() if len(path) > 1 else self.graph.insertPoint()
            with self.inside(path[-1], before):
                draft.built = Dynamic(self._construct(draft.contents, type), type)
        return draft.built

    def dynamic(self, term: Any) -> Dynamic:
        if isinstance(term, Dynamic | Draft):
            return term if isinstance(term, Dynamic) else self.build(term)
        type = self.required_type(term)
        return Dynamic(self.value(term, type), type)

    # Types of terms

    def type_of(self, term: Any) -> Type | None:
        """None for what a graph cannot hold."""
        found = self._type_of(term)
        self.step(found.size if found else 1)
        return found

    def _type_of(self, term: Any) -> Type | None:
        if isinstance(term, Dynamic | Instance):
            return term.type
        if (found := _CONSTANT_TYPES.get(type(term))) is not None:
            return found
        if isinstance(term, Draft):
            return term.built.type if term.built else term.type or self.type_of(term.contents)
        if isinstance(term, Record) and term.type.name:
            return term.type
        if isinstance(term, tuple):
            parts: Any = tuple(map(self.type_of, term))
            return Type("Tuple", parts) if all(parts) else None
        if isinstance(term, list):
            item = self.common_type(term, TENSOR)
            return item and types.list_of(item)
        if isinstance(term, dict):
            key, item = self.common_type([*term], STR), self.common_type([*term.values()], TENSOR)
            return Type("Dict", (key, item)) if key and item else None
        if isinstance(term, enum.Enum) and isinstance(term, int | str):
            return self.type_of(term.value)
        if isinstance(term, enum.Enum | Choice):
            return _enum_type(term.options if isinstance(term, Choice) else (term,))
        return TENSOR if isinstance(term, Tensor) else None

    def required_type(self, term: Any) -> Type:
        found = self.type_of(usable(term))
        if found is None:
            raise ScriptError(f"{self.describe(term)} cannot be a value at run time")
        return found

    def common_type(self, terms: Sequence[Any], if_none: Type | None = None) -> Type | None:
        """The item type of a list of these. Ints among floats count as floats."""
        if not terms:
            return if_none
        if any(isinstance(term, Instance) for term in terms):
            return None
        settled = [term for term in terms if not _is_blank(term)] or terms
        found: Any = [*dict.fromkeys(map(self.type_of, settled))]
        if not all(found):
            return None
        unified = functools.reduce(lambda a, b: a and types.unify(a, b), found)
        for candidate in [unified] if unified else found:
            if all(self.fits(term, candidate) for term in terms):
                return candidate
        if all(isinstance(term, tuple) for term in terms):
            item = self.common_type([item for term in terms for item in term])
            return item and types.list_of(item)
        return None

    def fits(self, term: Any, type: Type) -> bool:
        """Whether `value` can give the term this type."""
        self.step(type.size)
        if isinstance(term, Draft):
            if term.built:
                return self.fits(term.built, type)
            if term.type:
                return types.is_subtype(term.type, type)
            term = term.contents
        if not isinstance(term, tuple | list | dict) or type == types.ANY:
            found = self.type_of(term)
            if found is None:
                return False
            return types.is_subtype(found, type) or any(
                (found, member) in _CONVERSIONS for member in types.members(type)
            )
        return any(self._holds(member, term) for member in types.members(type))

    def _holds(self, type: Type, contents: Any) -> bool:
        if isinstance(contents, dict):
            return type.kind == "Dict" and all(
                self.fits(key, type.parts[0]) and self.fits(item, type.item)
                for key, item in contents.items()
            )
        if type.kind == "Tuple" and isinstance(contents, tuple):
            return len(contents) == len(type.parts) and all(map(self.fits, contents, type.parts))
        return type.kind == "List" and all(self.fits(item, type.item) for item in contents)

    def describe(self, term: Any) -> str:
        if (found := self.type_of(term)) is not None:
            return str(found)
        if isinstance(term, Choice):
            return " or ".join(dict.fromkeys(map(self.describe, term.options)))
        contents = term.contents if isinstance(term, Draft) else term
        if isinstance(contents, tuple | list | dict):
            items = contents.values() if isinstance(contents, dict) else contents
            kinds = " and ".join([*dict.fromkeys(map(self.describe, items))][:4])
            return f"a {type(contents).__name__} of {kinds}"
        if isinstance(term, Term):
            return "a function or a namespace"
        name = getattr(term, "__name__", None)
        return f"'{name}'" if isinstance(name, str) else f"a Python {type(term).__name__}"

    # Terms and values

    def term(self, value: Any, type: Type | None = None) -> Any:
        type = type or types.from_graph(value.type(), self.named)
        if type.kind == "None":
            return None
        if members := getattr(type.origin, "members", None):
            return Choice(self.emit("prim::GetAttr", [value], INT, name="position"), members)
        if type.kind != "Tuple":
            return Dynamic(value, type)
        outputs = self.node("prim::TupleUnpack", [value], type.parts).outputs()
        items = tuple(map(self.term, outputs, type.parts))
        return Record.of(type, items) if type.name else items

    def value(self, term: Any, type: Type | None = None) -> Any:
        """The term as a value of the type, or of a subtype of it."""
        self.step()
        if term is UNSET and type:
            if type.kind == "Tuple":  # It will be unpacked, whether or not it is read.
                return self._construct([UNSET] * len(type.parts), type)
            return self.node("prim::Uninitialized", [], [type]).output()
        term = usable(term)
        if type is None or type == types.ANY:
            if isinstance(term, Dynamic):
                return term.value
            type = self.required_type(term)
        else:
            term = self.conform(term, type)
        if isinstance(term, Dynamic | Draft):
            return self.dynamic(term).value
        if isinstance(term, Instance):
            return term.reach(self)
        if isinstance(term, tuple | list | dict | range):
            return self._construct(term, self._member_holding(type, term))
        if isinstance(term, enum.Enum | Choice) and not isinstance(term, int | str):
            return self._member(term)
        if isinstance(term, int) and not -(2**63) <= term < 2**63:
            raise ScriptError("an int of a script has 64 bits, and this one needs more")
        return self.graph.insertConstant(term.value if isinstance(term, enum.Enum) else term)

    def _member(self, term: Any) -> Any:
        type = self.required_type(term)
        if isinstance(term, Choice):
            positions = [*map(type.origin.members.index, term.options)]
            position = self.operator("aten::__getitem__", positions, term.position)
        else:
            position = type.origin.members.index(term)
        made = self.node("prim::CreateObject", [], [type]).output()
        self.node("prim::SetAttr", [made, self.value(position)], name="position")
        return made

    def exact_value(self, term: Any, type: Type) -> Any:
        value = self.value(term, type)
        if value.type() == types.to_graph(type):
            return value
        return self.node("prim::unchecked_cast", [value], [type]).output()

    def _member_holding(self, type: Type, contents: Any) -> Type:
        members = [m for m in types.members(type) if m.kind in ("Tuple", "List", "Dict")]
        return (
            members[0]
            if len(members) == 1
            else next(member for member in members if self._holds(member, contents))
        )

    def _construct(self, contents: Any, type: Type) -> Any:
        if type.kind == "Dict":
            inputs = [
                self.value(term, part)
                for entry in contents.items()
                for term, part in zip(entry, type.parts, strict=True)
            ]
        elif type.kind == "Tuple":
            inputs = [*map(self.value, contents, type.parts)]
        else:
            inputs = [self.value(item, type.item) for item in contents]
        return self.node(f"prim::{type.kind}Construct", inputs, [type]).output()

    def conform(self, term: Any, type: Type, what: str = "this") -> Any:
        """The term where the type is declared: checked and converted, and as known as it was."""
        term = usable(term)
        if type == types.ANY or (isinstance(term, Dynamic) and term.type == type):
            return term
        if not self.fits(term, type) and not self.fits(term := self.present(term), type):
            raise ScriptError(f"expected {what} to be {type}, but it is {self.describe(term)}")
        if isinstance(term, Draft):
            term.type = term.type or self._member_holding(type, term.contents)
            return term
        if isinstance(term, tuple):
            member = self._member_holding(type, term)
            if member.kind == "List":
                return Draft([self.conform(x, member.item) for x in term], self.scope, member)
            items = tuple(map(self.conform, term, member.parts))
            named = member if member.name else getattr(term, "type", None)
            return Record.of(named, items) if named else items
        found = self.type_of(term)
        if found not in types.NUMBERS or types.is_subtype(found, type):
            return term
        target = next(member for member in types.members(type) if (found, member) in _CONVERSIONS)
        if isinstance(term, Dynamic):
            return self.operator(_CONVERSIONS[found, target], term)
        return float(term) if target == FLOAT else int(term)


def _enum_type(members: tuple[Any, ...]) -> Type | None:
    from rushlight.jit._script.classes import type_of

    cls = members[0].__class__
    is_one_enum = issubclass(cls, enum.Enum) and all(type(member) is cls for member in members)
    return type_of(cls) if is_one_enum else None


def _is_optional(term: Any) -> bool:
    return isinstance(term, Dynamic) and term.type.kind == "Optional"


def _is_blank(term: Any) -> bool:
    """An empty container that could still take any type."""
    if isinstance(term, Draft):
        return not (term.contents or term.type or term.built)
    return isinstance(term, list | dict) and not term
