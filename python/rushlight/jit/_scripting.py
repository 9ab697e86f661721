"""jit.script and the decorators that steer it. The compiler itself loads on first use."""

from __future__ import annotations

import builtins
import functools
import typing
from collections.abc import Callable
from types import GenericAlias
from typing import Any, NamedTuple

from rushlight import _C

__all__ = [
    "Attribute",
    "CompilationUnit",
    "_overload",
    "_overload_method",
    "_script_if_tracing",
    "_unwrap_optional",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "isinstance",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]


# For annotations such as `Future[Tensor]`.
_C.Future.__class_getitem__ = classmethod(GenericAlias)


class Attribute(NamedTuple):
    """A module's attribute, with the type that it has once the module is scripted."""

    value: Any
    type: Any


def script(
    obj: Any,
    optimize: object = None,
    _frames_up: int = 0,
    _rcb: Any = None,
    example_inputs: object = None,
) -> Any:
    """Compiles a function, a module or a class from its source. See docs/scripting.md."""
    from rushlight.jit._script import entry

    return entry.script(obj)


def _marked(function: Any, mark: str) -> Any:
    target: Any = function.fget if builtins.isinstance(function, property) else function
    getattr(target, "__func__", target)._jit_mark = mark
    return function


def export(fn: Any) -> Any:
    """A method to compile besides `forward`."""
    return _marked(fn, "export")


def script_method(fn: Any) -> Any:
    """A method of a subclass of ScriptModule, compiled as each instance is made."""
    return _marked(fn, "export")


def unused(fn: Any) -> Any:
    """A function that is not compiled: a script that calls it raises."""
    return _marked(fn, "unused")


def ignore(drop: Any = False, **options: object) -> Any:
    """A function that is not compiled: a script has Python run it, and so cannot be saved."""
    if not builtins.isinstance(drop, bool):
        return _marked(drop, "ignore")
    return unused if drop or options.get("drop_on_export") else ignore


def interface(obj: Any) -> Any:
    """Scripts know each submodule itself, so they need no interface to call it through."""
    return obj


# By module and qualified name. Their annotations describe just one of the ways to call them.
OVERLOADED: set[tuple[str, str]] = set()


def _overload(fn: Any) -> Any:
    """Each call is compiled for the arguments that it has, from the last definition."""
    OVERLOADED.add((fn.__module__, fn.__qualname__))
    return fn


_overload_method = _overload


def script_if_tracing(fn: Callable[..., Any]) -> Any:
    """Runs as Python, but is scripted where it is traced, so that its branches are kept."""
    compiled = functools.cache(lambda: script(fn))

    @functools.wraps(fn)
    def choose(*args: Any, **kwargs: Any) -> Any:
        from rushlight.jit import is_tracing

        return (compiled() if is_tracing() else fn)(*args, **kwargs)

    return choose


_script_if_tracing = script_if_tracing


def is_scripting() -> bool:
    """True in a script, where the branch for False is not even compiled."""
    return False


def annotate(the_type: object, the_value: Any) -> Any:
    return the_value


def _unwrap_optional(x: Any) -> Any:
    if x is None:
        raise AssertionError("unwrapping a null optional")
    return x


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's, for types such as `List[int]` too."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, member) for member in target_type)
    if origin is None:
        return target_type is Any or builtins.isinstance(obj, target_type)
    if origin not in (list, tuple, dict):
        return isinstance(obj, parts)
    if not parts:
        raise RuntimeError(f"jit.isinstance: say what the {origin.__name__} holds")
    if not builtins.isinstance(obj, origin):
        return False
    if origin is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    if origin is list:
        return all(isinstance(item, parts[0]) for item in obj)
    return all(isinstance(key, parts[0]) and isinstance(obj[key], parts[1]) for key in obj)


class CompilationUnit:
    """Functions compiled from text, as attributes. They see one another, and `torch`."""

    def __init__(self, lang: str | None = None, _frames_up: int = 0) -> None:
        self._functions: dict[str, _C.ScriptFunction] = {}
        if lang is not None:
            self.define(lang, _frames_up=_frames_up + 1)

    def define(self, src: str, rcb: Any = None, _frames_up: int = 0) -> None:
        from rushlight.jit._script import entry

        self._functions |= entry.define(src, self._functions, entry.names_at(_frames_up + 1))

    def find_function(self, name: str) -> _C.ScriptFunction | None:
        return self._functions.get(name)

    def get_functions(self) -> list[_C.ScriptFunction]:
        return [*self._functions.values()]

    def __getattr__(self, name: str) -> _C.ScriptFunction:
        if name not in vars(self).get("_functions", ()):
            raise AttributeError(f"the compilation unit has no function {name!r}")
        return self._functions[name]
