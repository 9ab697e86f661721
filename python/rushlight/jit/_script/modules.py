"""Turns a tree of modules into a graph's objects, and compiles their methods.

A program's own methods are compiled once for each instance and called by a node. The library's
layers are inlined where they are called, so that they are specialised to their arguments; each
also gets a `forward` of its own.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

from rushlight import _C, jit, nn
from rushlight.jit._script import (
    attributes,
    calls,
    classes,
    declarations,
    indexing,
    known,
    routines,
    types,
)
from rushlight.jit._script.builder import Builder
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.routines import Compiled, Signature
from rushlight.jit._script.source import ScriptError, definition_of, is_library
from rushlight.jit._script.terms import Chain, Handler, Instance
from rushlight.jit._script.types import INT, STR, TENSOR, Type

_BOOKKEEPING = nn.Module()._fresh_state().keys() - {"training"}
_SEQUENCES = "Sequential", "ModuleList"


def class_name(cls: type) -> str:
    module = (
        "torch" + cls.__module__.removeprefix("rushlight") if is_library(cls) else cls.__module__
    )
    return f"__torch__.{module}.{cls.__name__}".replace(".__main__.", ".")


class PythonSide:
    """Gives an ignored method its `self`. A graph holds this, so it must not hold the graph."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.wrapper: Callable[[], Any] = lambda: None

    def __call__(self) -> Any:
        return self.wrapper() or self.original


@dataclasses.dataclass
class _Tree:
    # By the id of Python's module.
    modules: dict[int, ScriptedModule] = dataclasses.field(default_factory=dict)
    # The library's layers that have been compiled, for others that are like them.
    layers: dict[type, list[ScriptedModule]] = dataclasses.field(default_factory=dict)


class ScriptedModule:
    """What the compiler knows of one module, beside the object that stands for it."""

    def __init__(self, module: Any, tree: _Tree) -> None:
        tree.modules[id(module)] = self
        self._layers = tree.layers
        if hasattr(type(module), "__prepare_scriptable__"):
            module = module.__prepare_scriptable__()
        self.module, self.python_class = module, type(module)
        self.in_python = PythonSide(module)
        self.is_precompiled = isinstance(vars(module).get("_c"), _C.ScriptModule)
        self.handle = (
            module._c if self.is_precompiled else _C.ScriptModule(class_name(type(module)))
        )
        self.type = Type("Object", name=self.handle._type().name(), origin=self)
        self.types: dict[str, Type] = {}
        self.constants: dict[str, Any] = {}
        self.children: dict[str, ScriptedModule] = {}
        # The attributes that the library's code has taken as constants, and those that are set.
        self._frozen: set[str] = set()
        self._assigned: set[str] = set()
        # The children whose code is part of another module's graph.
        self.inlined: set[str] = set()
        self._methods: dict[Any, Compiled | ScriptError] = {}
        for name, child in module._modules.items():
            if child is None:
                self.constants[name] = None
            else:
                self.children[name] = tree.modules.get(id(child)) or ScriptedModule(child, tree)
        if self.is_precompiled:
            for name, declared, role in self.handle._attributes():
                if role != "module":
                    self.types[name] = types.from_graph(declared, types.NAMED)
        else:
            self._add_attributes()

    def _add_attributes(self) -> None:
        module, builder = self.module, Builder(types.NAMED)
        if module._backward_hooks or module._backward_pre_hooks:
            raise ScriptError(f"{self.type} has backward hooks, which a graph cannot hold")
        declared, finals = _declarations(module.__class__)
        tables = module._parameters, module._buffers, module._modules
        plain = {
            name: value
            for name, value in vars(module).items()
            if name not in _BOOKKEEPING and not any(name in table for table in tables)
        }
        finals |= set(plain.get("__constants__", ()))
        for role, table in zip(("parameter", "buffer", "plain"), (*tables[:2], plain), strict=True):
            for name, value in table.items():
                if nn.parameter.is_lazy(value):
                    raise ScriptError("run a lazy module once before scripting it")
                if not self._add(builder, name, value, role, declared.get(name)):
                    self.constants[name] = value
                elif name in finals and role == "plain":
                    self.constants[name] = tuple(value) if isinstance(value, list) else value
        for name, child in self.children.items():
            self.handle._add(name, child.handle._type(), "module", child.handle)

    def _add(self, builder: Builder, name: str, value: Any, role: str, declared: Any) -> bool:
        """Whether a graph can hold the value."""
        if isinstance(value, jit.Attribute):
            value, declared = value.value, declarations.read(value.type, {}.__getitem__)
            builder.conform(known.lift(value), declared, f"the attribute '{name}'")
        if isinstance(value, enum.Enum):
            return False
        try:
            if vars(type(value)).get("_jit_mark") == "script":
                declared = classes.type_of(value.__class__)
            else:
                term = known.lift(value)
                is_right = declared and builder.fits(term, declared)
                declared = declared if is_right else builder.type_of(term)
            if declared is not None:
                self.handle._add(name, types.to_graph(declared), role, value)
        except (RecursionError, RuntimeError, TypeError):
            return False
        if declared is not None:
            self.types[name] = declared
        return declared is not None

    def type_to_assign(self, c: Compiler, name: str, term: Any, declared: Type | None) -> Type:
        if name in self.constants or name in self._frozen or name in self.children:
            raise ScriptError(f"'{name}' is a constant of {self.type}, which a script cannot set")
        if name not in self.types:
            raise ScriptError(f"{self.type} has no attribute '{name}': set it in __init__")
        self._assigned.add(name)
        return self.types[name]

    def is_option(self, c: Compiler, name: str) -> bool:
        """Whether it is an option of a library's layer, such as a stride, and so a constant."""
        if self.is_precompiled or name == "training" or name in self._assigned:
            return False
        is_plain = self.handle._role(name) == "plain" and "Tensor" not in str(self.types[name])
        if is_plain and (c.is_lenient or is_library(self.python_class)):
            self._frozen.add(name)
        return name in self._frozen

    def note_constants(self) -> None:
        """The object keeps their names, so that setting one raises after loading, too."""
        names = sorted(self._frozen | self.inlined | (self.constants.keys() & self.types.keys()))
        if names:
            self.handle._add("_constants", types.to_graph(types.list_of(STR)), "plain", names)

    def function_named(self, name: str) -> Any:
        """The Python function behind a method."""
        found = vars(self.module).get(name)
        if isinstance(found, MethodType) and found.__self__ is self.module:
            return found.__func__
        found = inspect.getattr_static(self.python_class, name, None)
        return found if isinstance(found, FunctionType) else None

    def hooks(self) -> tuple[list[Any], list[Any]]:
        return [*self.module._forward_pre_hooks.values()], [*self.module._forward_hooks.values()]

    def signature(self, name: str) -> Signature:
        definition = definition_of(inspect.unwrap(self.function_named(name)))
        given = open_parameters(self.module, definition) if definition.author == "library" else {}
        signature = routines.signature_of(definition, self.type, given)
        signature.name = name
        if name == "forward" and any(self.hooks()):
            signature.result = None
        return signature

    def compiled(self, name: str) -> Compiled | ScriptError:
        if name not in self._methods:
            self._methods[name] = ScriptError(f"{name} calls itself, which a script cannot")
            try:
                made = self._methods[name] = self._compile(name)
                self.handle._add_method(made.routine)
            except ScriptError as error:
                self._methods[name] = error
        return self._methods[name]

    def _compile(self, name: str) -> Compiled:
        def body(c: Compiler, args: list[Any], kwargs: dict[str, Any]) -> Any:
            return _inlined(c, ModuleTerm(self, args[0].value), name, args[1:], kwargs)

        is_plain_layer = is_library(self.python_class) and not (self.children or any(self.hooks()))
        twins = self._layers.setdefault(self.python_class, []) if is_plain_layer else []
        for twin in twins:
            if self._is_like(twin) and isinstance(model := twin.compiled(name), Compiled):
                self._frozen |= twin._frozen
                routine = model.routine
                copy = _C.ScriptFunction(name, routine._source().copy(), routine.defaults)
                return dataclasses.replace(model, routine=copy)
        definition = definition_of(inspect.unwrap(self.function_named(name)))
        made = routines.compile_routine(definition, self.signature(name), body)
        twins.append(self)
        return made

    def _is_like(self, other: ScriptedModule) -> bool:
        """Whether all that went into the other layer's graphs is the same here."""
        ours, theirs = vars(self.module), vars(other.module)
        return (
            self.types == other.types
            and not (self.constants or other.constants)
            and all(repr(ours[name]) == repr(theirs[name]) for name in other._frozen)
        )

    def marked(self, mark: str) -> Iterator[str]:
        for cls in self.python_class.__mro__:
            for name, function in vars(cls).items() if not is_library(cls) else ():
                if (
                    isinstance(function, FunctionType)
                    and _mark_of(self.function_named(name)) == mark
                ):
                    yield name

    def has_forward(self) -> bool:
        function = self.function_named("forward")
        is_there = function is not None and function is not nn.Module._missing_forward
        return is_there and _mark_of(function) != "ignore"


def _mark_of(function: Any) -> str | None:
    return getattr(function, "_jit_mark", None)


def _annotated_in_init(cls: type) -> dict[str, Any]:
    """Python keeps no trace of `self.name: Type = value`."""
    initialiser = vars(cls).get("__init__")
    function = inspect.unwrap(initialiser) if callable(initialiser) else None
    found: dict[str, Any] = {}
    with contextlib.suppress(ScriptError):
        for node in (
            ast.walk(definition_of(function).syntax) if isinstance(function, FunctionType) else ()
        ):
            match node:
                case ast.AnnAssign(ast.Attribute(ast.Name("self"), name), annotation):
                    found[name] = annotation
    return found


@functools.lru_cache(maxsize=256)
def _declared_by(cls: type) -> tuple[dict[str, Type], frozenset[str]]:
    declared, finals = {}, set(vars(cls).get("__constants__", ()))
    lookup = declarations.module_names(cls)
    for name, annotation in (
        _annotated_in_init(cls) | vars(cls).get("__annotations__", {})
    ).items():
        is_final = typing.Final in (annotation, typing.get_origin(annotation))
        if is_final or (isinstance(annotation, str) and "Final" in annotation.split("[")[0]):
            finals.add(name)
        try:
            declared[name] = declarations.read(annotation, lookup)
        except ScriptError:
            continue
    return {name: t for name, t in declared.items() if t != types.ANY}, frozenset(finals)


def _declarations(cls: Any) -> tuple[dict[str, Type], set[str]]:
    """The types that a class gives its attributes, and the names that it makes final."""
    declared: dict[str, Type] = {}
    finals: set[str] = set()
    for base in reversed(cls.__mro__):
        if not is_library(base):
            declared |= _declared_by(base)[0]
            finals |= _declared_by(base)[1]
    return declared, finals


def open_parameters(module: Any, definition: Any) -> dict[str, Type]:
    """For the parameters that the library's layers leave open."""
    has_pair = getattr(module, "mode", None) == "LSTM"
    special = {
        "hx": Type("Tuple", (TENSOR, TENSOR)) if has_pair else TENSOR,
        "output_size": types.list_of(INT),
    }
    given = {}
    for name, annotation in declarations.annotations_of(definition).items():
        if declarations.optional_type(definition, annotation) in (None, types.ANY):
            given[name] = special.get(name, TENSOR)
    return given


class ModuleTerm(Instance):
    """A module, as the path that leads to it from a method's `self`."""

    def __init__(self, scripted: ScriptedModule, origin: Any, name: str = "") -> None:
        self.scripted, self.type, self.in_python = scripted, scripted.type, scripted.in_python
        self._origin, self._name = origin, name

    def reach(self, builder: Builder) -> Any:
        if not self._name:
            return self._origin
        owner = self._origin.reach(builder)
        node = builder.node("prim::GetAttr", [owner], [self.type], name=self._name)
        return node.output().setDebugName(self._name)

    def note_inlined(self) -> None:
        if self._name:
            self._origin.scripted.inlined.add(self._name)
            self._origin.note_inlined()

    def children(self) -> dict[str, Any]:
        return {
            name: ModuleTerm(child, self, name) for name, child in self.scripted.children.items()
        }

    def attribute(self, compiler: Any, name: str) -> Any:
        scripted = self.scripted
        if name in scripted.children:
            return ModuleTerm(scripted.children[name], self, name)
        if name in scripted.types and name not in scripted.constants:
            if scripted.is_option(compiler, name):
                return known.lift(vars(scripted.module)[name])
            type = scripted.types[name]
            if type == types.NONE:
                return None
            return compiler.emit("prim::GetAttr", [self.reach(compiler)], type, name=name)
        if name == "__call__":  # As in PyTorch, whatever a class has put in its place.
            return Handler(_call_method, self, "forward")
        if name == "_modules":
            return self.children()
        if name == "__class__":
            return scripted.python_class
        function = scripted.function_named(name)
        if name in scripted.constants and function is None:
            return known.lift(scripted.constants[name])
        is_inherited = function is None or is_library(function)
        if is_inherited and (special := _special_method(self, name)):
            return special
        if function is not None or (scripted.is_precompiled and scripted.handle._has_method(name)):
            return Handler(_call_method, self, name)
        return attributes.of_class(compiler, scripted.python_class.__mro__[:-1], self, name)


def _special_method(module: ModuleTerm, name: str) -> Any:
    """What the library does in ways that a script cannot follow."""
    scripted = module.scripted
    if name.removeprefix("named_") in ("children", "modules", "parameters", "buffers"):
        return Handler(_members, module, name)
    saved_as = scripted.type.name.rpartition(".")[2] if scripted.is_precompiled else ""
    children = module.children
    if saved_as == "ModuleDict" or isinstance(scripted.module, nn.ModuleDict):
        if name in ("keys", "values", "items"):
            return Handler(lambda c: tuple(getattr(children(), name)()))
        items: Any = children
    elif saved_as in _SEQUENCES or isinstance(scripted.module, nn.Sequential | nn.ModuleList):
        items = lambda: tuple(children().values())  # noqa: E731
    else:
        return None
    methods: dict[str, Any] = {
        "__getitem__": lambda c, index: _item(c, items(), index),
        "__iter__": lambda c: tuple(items()),
        "__len__": lambda c: len(scripted.children),
    }
    return Handler(methods[name]) if name in methods else None


def _item(c: Compiler, items: Any, index: Any) -> Any:
    found = indexing.get_item(c, items, index)
    return Chain(found) if isinstance(found, tuple) else found


def _members(c: Compiler, module: ModuleTerm, method: str) -> tuple[Any, ...]:
    def find(path: str) -> Any:
        steps = path.split(".") if path else ()
        return functools.reduce(lambda owner, name: owner.attribute(c, name), steps, module)

    named = getattr(module.scripted.module, "named_" + method.removeprefix("named_"))()
    return tuple((p, find(p)) if method.startswith("named_") else find(p) for p, _ in named)


def _call_method(c: Compiler, module: ModuleTerm, name: str, /, *args: Any, **kwargs: Any) -> Any:
    scripted = module.scripted
    if scripted.is_precompiled and scripted.handle._has_method(name):
        method = Compiled.of(scripted.handle._get_method(name).__func__)
        return _hooked(
            c,
            module,
            name,
            args,
            lambda given: method.call(c, (module, *given), kwargs, is_method=True),
        )
    function = scripted.function_named(name)
    if function is None:
        return calls.call(c, module.attribute(c, name), args, kwargs)
    if not is_library(function) and _mark_of(function) not in ("ignore", "unused"):
        # What does not suit the declared signature may still compile for these arguments.
        try:
            suits = scripted.signature(name).accepts(c, (module, *args), kwargs)
        except ScriptError:
            suits = False
        if suits and isinstance(compiled := scripted.compiled(name), Compiled):
            return compiled.call(c, (module, *args), kwargs, is_method=True)
    return _inlined(c, module, name, args, kwargs)


def _inlined(
    c: Compiler, module: ModuleTerm, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    module.note_inlined()
    function = module.scripted.function_named(name)
    return _hooked(
        c, module, name, args, lambda given: calls.call(c, function, (module, *given), kwargs)
    )


def _hooked(c: Compiler, module: ModuleTerm, name: str, args: Sequence[Any], method: Any) -> Any:
    hooks = module.scripted.hooks() if name == "forward" else ([], [])
    bound = ([calls.bound(hook, module) for hook in kind] for kind in hooks)
    return with_hooks(c, method, tuple(args), *bound)


def with_hooks(
    c: Compiler, forward: Any, args: tuple[Any, ...], before: Sequence[Any], after: Sequence[Any]
) -> Any:
    for hook in before:
        if (edited := calls.call(c, hook, [args], {})) is not None:
            args = edited if isinstance(edited, tuple) else (edited,)
    result = forward(args)
    for hook in after:
        if (edited := calls.call(c, hook, [args, result], {})) is not None:
            result = edited
    return result


def compile_module(module: Any, needs_forward: bool = True) -> list[ScriptedModule]:
    """The module comes first. An inner one may lack a `forward` that cannot compile by itself."""
    tree = _Tree()
    root = ScriptedModule(module, tree)
    for scripted in reversed(tree.modules.values()):
        if scripted.is_precompiled:
            continue
        required = [*scripted.marked("export")]
        if scripted.has_forward() and scripted is root and needs_forward:
            required.append("forward")
        for name in required:
            if isinstance(error := scripted.compiled(name), ScriptError):
                raise error
        if scripted.has_forward():
            scripted.compiled("forward")
    for scripted in tree.modules.values():
        if not scripted.is_precompiled:
            scripted.note_constants()
    return [*tree.modules.values()]
