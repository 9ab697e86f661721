"""Scripted classes: their instances live in the graph, and their methods are inlined."""

from __future__ import annotations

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

    def converted(self, instance: Any) -> Any:
        """A copy of one of Python's instances, for a graph."""
        made = _C.ScriptModule(self.type.name)
        for name, type in self.attribute_types().items():
            value = getattr(instance, name)
            value = type.origin.converted(value) if type.kind == "Object" else value
            made._add(name, types.to_graph(type), "plain", value)
        return made


def is_scriptable(cls: type) -> bool:
    """A plain class of a program's, written in Python."""
    is_plain = type(cls) is type and not is_library(cls) and cls.__module__ != "builtins"
    bases = rushlight.nn.Module, rushlight.Tensor, BaseException, dict, list, tuple, str, int
    return is_plain and not issubclass(cls, bases) and "__module__" in vars(cls)


@functools.cache
def type_of(cls: type) -> Type:
    return ScriptedClass(cls).type


def construct(c: Compiler, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    type = type_of(cls)
    type.origin.attribute_types()
    instance = c.emit("prim::CreateObject", [], type)
    if isinstance(cls.__init__, FunctionType):
        calls.call(c, cls.__init__, [instance, *args], kwargs)
    return instance
