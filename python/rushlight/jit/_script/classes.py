"""Scripted classes: their instances live in the graph, and their methods are inlined."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import rushlight
from rushlight import _C
from rushlight.jit._script import attributes, calls, routines, types
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError, definition_of, is_library
from rushlight.jit._script.types import Type


class ScriptedClass:
    """Its attributes are those that `__init__` sets, with the types that it gives them."""

    def __init__(self, cls: Any) -> None:
        self.python_class = cls
        self.type = Type("Object", name=types.unused_name(cls), origin=self)
        types.NAMED[self.type.name] = self.type
        _C._graph.classes[self.type.name] = self
        self._attributes: dict[str, Type] | None = None
        self._is_learning = False

    def attribute_types(self) -> dict[str, Type]:
        if self._attributes is None:
            self._attributes, self._is_learning = {}, True
            try:
                if isinstance(initialiser := self.python_class.__init__, FunctionType):
                    definition = definition_of(initialiser)
                    signature = routines.signature_of(definition, self.type)
                    routines.compile_routine(definition, signature)
            except ScriptError:
                self._attributes = None
                raise
            finally:
                self._is_learning = False
        return self._attributes

    def attribute(self, c: Compiler, receiver: Any, name: str) -> Any:
        if (type := self.attribute_types().get(name)) is not None:
            return c.emit("prim::GetAttr", [receiver.value], type, name=name)
        return attributes.of_class(c, self.python_class.__mro__[:-1], receiver, name)

    def type_to_assign(self, c: Compiler, name: str, term: Any, declared: Type | None) -> Type:
        known = self.attribute_types()
        if name not in known:
            if not self._is_learning:
                raise ScriptError(f"{self.type} has no attribute '{name}': set it in __init__")
            known[name] = declared or c.required_type(term)
        return known[name]

    # The bindings call these two as an instance enters or leaves a graph. Each makes a copy.

    def from_python(self, instance: Any) -> Any:
        if not isinstance(instance, self.python_class):
            raise TypeError(f"expected {self.type}, but got a {type(instance).__name__}")
        made = _C.ScriptModule(self.type.name)
        for name, declared in self.attribute_types().items():
            made._add(name, types.to_graph(declared), "plain", self._read(instance, name))
        return made

    def to_python(self, made: Any) -> Any:
        """A loaded file may have another class of the same name, whose objects stay as they are."""
        names = [name for name, _, _ in made._attributes()]
        if made._method_names() or set(names) != set(self.attribute_types()):
            return made
        return self._make({name: made.getattr(name) for name in names})

    def _make(self, state: dict[str, Any]) -> Any:
        instance = object.__new__(self.python_class)
        for name, value in state.items():
            object.__setattr__(instance, name, value)
        return instance

    def _read(self, instance: Any, name: str) -> Any:
        return getattr(instance, name)


class ScriptedEnum(ScriptedClass):
    """A graph holds a member as an object with its position. To the compiler it is a Choice."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.members = tuple(cls)
        self._attributes = {"position": types.INT}

    def _make(self, state: dict[str, Any]) -> Any:
        return self.members[state["position"]]

    def _read(self, instance: Any, name: str) -> Any:
        return self.members.index(instance)


def is_scriptable(cls: type) -> bool:
    """A plain class of a program's, written in Python."""
    is_plain = type(cls) is type and not is_library(cls) and cls.__module__ != "builtins"
    bases = rushlight.nn.Module, rushlight.Tensor, BaseException, dict, list, tuple, str, int
    return is_plain and not issubclass(cls, bases) and "__module__" in vars(cls)


@functools.cache
def type_of(cls: Any) -> Type:
    return (ScriptedEnum if issubclass(cls, enum.Enum) else ScriptedClass)(cls).type


def construct(c: Compiler, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    type = type_of(cls)
    type.origin.attribute_types()
    instance = c.emit("prim::CreateObject", [], type)
    if isinstance(cls.__init__, FunctionType):
        calls.call(c, cls.__init__, [instance, *args], kwargs)
    return instance
