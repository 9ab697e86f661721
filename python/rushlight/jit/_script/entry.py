"""What jit.script does with a function, a module, a class or a text."""

from __future__ import annotations

import ast
import builtins
import collections
import enum
import functools
import inspect
import math
import sys
import textwrap
import warnings
import weakref
from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any

import rushlight
from rushlight import _C, nn
from rushlight.jit._modules import RecursiveScriptModule
from rushlight.jit._script import calls, classes, declarations, modules, routines
from rushlight.jit._script.source import Definition, ScriptError, Source, definition_of, is_library
from rushlight.jit._script.terms import Handler


def script(thing: Any) -> Any:
    if isinstance(thing, _C.ScriptFunction | RecursiveScriptModule | list | dict):
        return thing
    if isinstance(thing, nn.Module):
        return _wrapped(modules.compile_module(thing))
    if isinstance(thing, type):
        return _script_class(thing)
    function = inspect.unwrap(thing) if callable(thing) else thing
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"jit.script: expected a function, a module or a class, not a {type(thing).__name__}"
        )
    try:
        return _script_function(thing, function)
    except ScriptError as error:
        if not _is_in_a_library_being_imported(function):
            raise
        warnings.warn(f"{function.__qualname__} stays a Python function: {error}", stacklevel=3)
        return thing


def _is_in_a_library_being_imported(function: FunctionType) -> bool:
    """A user cannot mend an installed library, and must still be able to import it."""
    is_importing = getattr(function.__globals__.get("__spec__"), "_initializing", False)
    return is_importing and "-packages" in function.__code__.co_filename


def _script_function(decorated: Any, function: FunctionType) -> Any:
    definition = definition_of(function)
    _see_callers_names(definition)
    given = modules.open_parameters(None, definition) if definition.author == "library" else {}
    signature = routines.signature_of(definition, given=given)

    def body(c: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return calls.call(c, decorated, args, kwargs)

    is_plain = decorated is function
    routine = routines.compile_routine(definition, signature, None if is_plain else body).routine
    vars(routine).update(__name__=function.__name__, __doc__=function.__doc__)
    return routine


def _see_callers_names(definition: Definition) -> None:
    """A type comment can name a local of the function around it, which no closure holds."""
    own, around = definition.lookup, names_at(4)

    def lookup(name: str) -> Any:
        try:
            return own(name)
        except KeyError:
            return around[name]

    definition.lookup = lookup


def names_at(frames_up: int) -> Mapping[str, Any]:
    """What the caller sees, or the one that many frames above it."""
    frame = sys._getframe(frames_up + 1)
    return collections.ChainMap(frame.f_locals, frame.f_globals)


def _script_class(cls: Any) -> Any:
    if issubclass(cls, enum.Enum | tuple):
        return cls
    if not classes.is_scriptable(cls):
        advice = "; script an instance of it" * issubclass(cls, nn.Module)
        raise ScriptError(f"the class {cls.__name__} cannot be scripted{advice}")
    cls._jit_mark = "script"
    return cls


def _wrapped(compiled: list[modules.ScriptedModule]) -> RecursiveScriptModule:
    """What stays in Python, such as an ignored method, goes onto the wrappers."""
    wrappers = {each.handle: each.module for each in compiled if each.is_precompiled}
    root = RecursiveScriptModule(compiled[0].handle, wrappers)
    for each in compiled:
        if each.is_precompiled:
            continue
        wrapper = wrappers[each.handle]
        state = vars(wrapper)
        state |= {name: x for name, x in each.constants.items() if name not in each.types}
        state |= {
            name: MethodType(each.function_named(name), wrapper) for name in each.marked("ignore")
        }
        state["_properties"] = {
            name: member
            for cls in reversed(each.python_class.__mro__)
            for name, member in (vars(cls).items() if not is_library(cls) else ())
            if isinstance(member, property) and name not in each.types
        }
        state["_non_persistent_buffers_set"] = set(each.module._non_persistent_buffers_set)
        each.in_python.wrapper = weakref.ref(wrapper)
    return root


@functools.cache
def _compiled_class(cls: Any) -> type:
    names = {"__module__": cls.__module__, "__init__": object.__init__}
    return type(cls.__name__, (RecursiveScriptModule, cls), names)


def compile_in_place(module: Any) -> None:
    """For an instance of a subclass of ScriptModule, whose marked methods become graphs."""
    compiled = modules.compile_module(module, needs_forward=False)
    exported, forward = [*compiled[0].marked("export")], compiled[0].function_named("forward")
    state = _wrapped(compiled).__dict__
    module.__dict__ = state
    object.__setattr__(module, "__class__", _compiled_class(module.__class__))
    compiled[0].in_python.original = None
    compiled[0].in_python.wrapper = weakref.ref(module)
    state |= {name: module._c._get_method(name) for name in exported}
    state.setdefault("forward", MethodType(forward, module))


def define(text: str, earlier: Mapping[str, Any], around: Mapping[str, Any]) -> dict[str, Any]:
    source = Source("<string>", textwrap.dedent(text.replace("\r\n", "\n")))
    usual = {"torch": rushlight, "math": math, **declarations.IMPLIED}
    own: dict[str, Any] = {}
    names = collections.ChainMap[str, Any](
        own, {**earlier}, {"torch": rushlight}, {**around}, usual, vars(builtins)
    )
    definitions = []
    for node in source.parse().body:
        if not isinstance(node, ast.FunctionDef):
            raise ScriptError("expected the definition of a function").locate(source, node)
        definitions.append(Definition(source, node, names.__getitem__, "user"))
        own[node.name] = Handler(_call_defined, definitions[-1])
    return {
        each.name: routines.compile_routine(each, routines.signature_of(each)).routine
        for each in definitions
    }


def _call_defined(c: Any, definition: Definition, /, *args: Any, **kwargs: Any) -> Any:
    return calls.inline(c, definition, args, kwargs)
