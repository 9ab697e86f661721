"""What an expression evaluates to while it is compiled.

A term is any Python object, which is then known, or one of the classes below. Tuples are always
Python's own, with terms for items, and None is always known: no Dynamic has either type. A plain
list or dict is one that the script may read but not change.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.types import Type

if TYPE_CHECKING:
    from rushlight.jit._script.builder import Builder, Scope


class Term:
    __slots__ = ()

    def is_static(self) -> bool:
        """Whether it refers to no value of a block, and so means the same outside that block."""
        return False


@dataclass(eq=False, slots=True)
class Dynamic(Term):
    """A value that the graph computes."""

    value: Any
    type: Type


@dataclass(eq=False, slots=True)
class Draft(Term):
    """A list or a dict that exists only in the compiler, for as long as its contents are certain.

    Once it escapes, or a loop or a branch could change it, the graph makes it: it is `built`.
    """

    contents: Any
    home: Scope
    type: Type | None = None
    built: Dynamic | None = None


class Record(tuple[Any, ...]):
    """A named tuple. One that an operator returned has field names only."""

    type: Type

    @classmethod
    def of(cls, type: Type, items: Any) -> Record:
        record = cls(items)
        record.type = type
        return record


class Chain(tuple[Any, ...]):
    """A slice of a Sequential, which can be called."""


class Handler(Term):
    """Something to call that the compiler implements: `function(compiler, *bound, ...)`."""

    __slots__ = ("bound", "function")

    def __init__(self, function: Callable[..., Any], *bound: Any) -> None:
        self.function, self.bound = function, bound

    def is_static(self) -> bool:
        return is_static(self.bound)


@dataclass(eq=False, slots=True)
class Choice(Term):
    """One of several things that no graph can hold, such as functions or modules."""

    position: Dynamic
    options: tuple[Any, ...]


class Namespace(Term):
    """A term that resolves its own attributes."""

    def is_static(self) -> bool:
        return True

    def attribute(self, compiler: Any, name: str) -> Any:
        raise NotImplementedError


class Instance(Namespace):
    """An object of the graph that the compiler knows individually: a module."""

    type: Type
    # Gives the object that Python code should see.
    in_python: Callable[[], Any]

    def reach(self, builder: Builder) -> Any:
        """Its value, in the current block."""
        raise NotImplementedError


@dataclass(eq=False, slots=True)
class Unusable(Term):
    """What a variable holds when reading it is an error."""

    reason: str


# Stands where no run can read, such as in the result of a function that has yet to return.
UNSET = Unusable("this value is never set")


class Unreachable(Exception):
    """Unwinds the compiler from code that always raises, to the branch or loop around it."""


def is_static(term: Any) -> bool:
    if isinstance(term, Term):
        return term.is_static()
    return all(map(is_static, term)) if isinstance(term, tuple) else True


def like(model: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    return Record.of(model.type, items) if isinstance(model, Record) else tuple(items)


def usable(term: Any) -> Any:
    if isinstance(term, Unusable):
        raise ScriptError(term.reason)
    return term.built or term if isinstance(term, Draft) else term


def plain_number(thing: Any) -> Any:
    """Python's number for NumPy's, and anything else as it is."""
    if isinstance(thing, bool | enum.Enum) or not isinstance(thing, numbers.Real):
        return thing
    return int(thing) if isinstance(thing, numbers.Integral) else float(thing)
