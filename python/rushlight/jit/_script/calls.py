"""Calls: Python's functions are inlined, and compiled ones are called by a node."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import rushlight
from rushlight import _C
from rushlight.autograd.grad_mode import _DecoratorContextManager
from rushlight.jit._script import (
    attributes,
    classes,
    control,
    declarations,
    expressions,
    intrinsics,
    known,
    routines,
    statements,
    tensors,
    types,
)
from rushlight.jit._script.compiler import RESULT, Compiler, Frame
from rushlight.jit._script.source import (
    Definition,
    FunctionSyntax,
    ScriptError,
    UnsupportedError,
    definition_of,
    is_library,
)
from rushlight.jit._script.terms import (
    Chain,
    Choice,
    Dynamic,
    Handler,
    Instance,
    Record,
    Term,
    usable,
)
from rushlight.jit._script.types import TENSOR, Type
from rushlight.jit._scripting import OVERLOADED

Keywords = dict[str, Any]


class Form(Term):
    """A callee that takes its call's syntax, as one must whose arguments include a type."""

    def __init__(self, compile: Callable[[Compiler, ast.Call], Any]) -> None:
        self.compile = compile


def special_form(callee: Any) -> Any:
    callee = intrinsics.replacement(callee) or callee
    return callee.compile if isinstance(callee, Form) else None


def invoke(c: Compiler, function: Any, name: str, args: Sequence[Any], kwargs: Keywords) -> Any:
    """Calls a function of the compiler's with a script's arguments, which may not fit it."""
    try:
        return function(c, *args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(c, *args, **kwargs)
        except TypeError as error:
            raise ScriptError(f"{name.lstrip('_')}: {error}") from None
        raise


def _call_bound(c: Compiler, function: Any, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(c, function, [receiver, *args], kwargs)


def bound(function: Any, receiver: Any) -> Handler:
    return Handler(_call_bound, function, receiver)


def call(c: Compiler, callee: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    if isinstance(callee, Choice):
        return control.for_each_option(c, callee, lambda option: call(c, option, args, kwargs))
    if intrinsics.is_pure(callee) and known.can_fold(c, (*args, *kwargs.values())):
        return known.fold(c, callee, *args, **kwargs)
    callee = intrinsics.replacement(callee) or callee
    if isinstance(callee, Handler):
        name = getattr(callee.function, "__name__", "this call")
        return invoke(c, callee.function, name, (*callee.bound, *args), kwargs)
    if isinstance(callee, Instance | Dynamic) and callee.type.kind == "Object":
        return call(c, attributes.get(c, callee, "__call__"), args, kwargs)
    if isinstance(callee, Chain) and len(args) == 1:
        return functools.reduce(lambda x, module: call(c, module, [x], {}), callee, args[0])
    if isinstance(callee, Type) and callee.kind == "Tuple":
        return _record(c, callee, args, kwargs)
    if isinstance(callee, Term) or not c.is_trusted or not callable(callee):
        raise ScriptError(f"cannot call {c.describe(callee)}")
    return _call_object(c, callee, args, kwargs)


def _call_object(c: Compiler, callee: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    if isinstance(callee, tensors.OperatorFunction):
        return tensors.call_operator(c, callee.__name__, *args, **kwargs)
    if isinstance(callee, tensors.OperatorMethod) and args:
        return call(c, attributes.get(c, args[0], callee.__name__), args[1:], kwargs)
    if isinstance(callee, _C._Overridable):
        return call(c, callee.__wrapped__, args, kwargs)
    if isinstance(callee, FunctionType):
        return _call_function(c, callee, args, kwargs)
    if isinstance(callee, _C.ScriptFunction):
        return routines.Compiled.of(callee).call(c, args, kwargs)
    if isinstance(callee, MethodType):
        owner = callee.__self__
        if isinstance(owner, type) and issubclass(owner, rushlight.autograd.Function):
            return _call_python(c, callee, owner.__name__, TENSOR, args, kwargs)
        return call(c, callee.__func__, [known.lift(owner), *args], kwargs)
    if isinstance(callee, functools.partial):
        leading = map(known.lift, callee.args)
        return call(c, callee.func, [*leading, *args], callee.keywords | kwargs)
    if isinstance(callee, rushlight._ops.OperatorBase):
        name = "::".join(str(callee).split(".")[:2])
        return c.operator(name, *args, **kwargs)
    if isinstance(callee, type):
        return _construct(c, callee, args, kwargs)
    if isinstance(callee, rushlight.nn.Module):
        raise UnsupportedError("a script can call only the modules that are attributes of its own")
    if hasattr(callee, "__wrapped__"):
        return call(c, callee.__wrapped__, args, kwargs)
    raise UnsupportedError(
        f"a script cannot call {c.describe(callee)}; call it from a function marked jit.ignore"
    )


def _construct(c: Compiler, cls: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _record(c, declarations.record_type(cls), args, kwargs)
    if issubclass(cls, enum.Enum) and known.can_fold(c, args):
        return known.fold(c, cls, *args)
    if not classes.is_scriptable(cls):
        raise UnsupportedError(f"a script cannot make an instance of {cls.__name__}")
    return classes.construct(c, cls, args, kwargs)


def _record(c: Compiler, type: Type, args: Sequence[Any], kwargs: Keywords) -> Record:
    defaults = getattr(type.origin, "_field_defaults", {})
    given = match_arguments(str(type), type.fields, len(type.fields), args, kwargs)
    items = []
    for name, part in zip(type.fields, type.parts, strict=True):
        if name not in given and name not in defaults:
            raise ScriptError(f"{type}: the field '{name}' is missing")
        term = given[name] if name in given else known.lift(defaults[name])
        items.append(c.conform(term, part, f"the field '{name}'"))
    return Record.of(type, items)


def _call_function(c: Compiler, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    mark = getattr(function, "_jit_mark", None)
    if mark == "unused":
        c.throw(f"{function.__qualname__} is marked jit.unused", RuntimeError)
    if mark == "ignore":
        lookup = function.__globals__.__getitem__
        try:
            definition = definition_of(inspect.unwrap(function))
            annotations, lookup = declarations.annotations_of(definition), definition.lookup
        except ScriptError:
            annotations = function.__annotations__
        result = declarations.read(annotations.get("return", TENSOR), lookup)
        return _call_python(c, function, function.__name__, result, args, kwargs)
    if not hasattr(function, "__wrapped__"):
        is_typed = (function.__module__, function.__qualname__) not in OVERLOADED
        return inline(c, definition_of(function), args, kwargs, is_typed=is_typed)
    # As in PyTorch, decorators are left out; but grad mode's change the result.
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    mode = next((x for x in cells if isinstance(x, _DecoratorContextManager)), None)
    if mode is None or not is_library(type(mode)):
        return call(c, function.__wrapped__, args, kwargs)
    manager = call(c, type(mode), [mode.mode] if hasattr(mode, "mode") else [], {})
    call(c, attributes.get(c, manager, "__enter__"), [], {})
    result = call(c, function.__wrapped__, args, kwargs)
    call(c, attributes.get(c, manager, "__exit__"), [], {})
    return result


def _call_python(
    c: Compiler, function: Any, name: str, result: Type, args: Sequence[Any], kwargs: Keywords
) -> Any:
    """Python runs the function at each run. What is known is passed as it is."""
    keywords = tuple(kwargs)
    getters: list[Any] = []
    inputs = []
    for term in (*args, *kwargs.values()):
        if isinstance(term, Instance):
            getters.append(term.in_python)
        elif known.is_known(c, term) and not isinstance(term, Term):
            getters.append(functools.partial(known.python_value, term))
        else:
            getters.append(None)
            inputs.append(c.value(term))

    def run(*values: Any) -> Any:
        remaining = iter(values)
        given = [getter() if getter else next(remaining) for getter in getters]
        split = len(given) - len(keywords)
        return function(*given[:split], **dict(zip(keywords, given[split:], strict=True)))

    return c.emit("prim::PythonOp", inputs, result, name=name, function=run)


def match_arguments(
    callee: str, names: Sequence[str], positional: int, args: Sequence[Any], kwargs: Keywords
) -> Keywords:
    if len(args) > positional:
        raise ScriptError(f"{callee} takes {positional} positional arguments, not {len(args)}")
    given = dict(zip(names, args, strict=False))
    for name, term in kwargs.items():
        if name in given or name not in names:
            fault = "gets two values for" if name in given else "has no parameter"
            raise ScriptError(f"{callee} {fault} '{name}'")
        given[name] = term
    return given


def closure(c: Compiler, syntax: FunctionSyntax) -> Handler:
    definition = replace(c.frame.definition, syntax=syntax, annotations={})
    definition.defaults = {
        name: expressions.evaluate(c, node) for name, node in definition.default_syntax().items()
    }
    return Handler(_call_closure, definition, c.frame, tuple(definition.defaults.values()))


def _call_closure(
    c: Compiler, definition: Definition, enclosing: Frame, _: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return inline(c, definition, args, kwargs, enclosing)


def defaults_of(c: Compiler, definition: Definition) -> Keywords:
    if definition.defaults is not None:
        return {name: known.lift(value) for name, value in definition.defaults.items()}
    with c.entering(Frame(definition)):
        return {name: expressions.evaluate(c, x) for name, x in definition.default_syntax().items()}


def _bind(c: Compiler, definition: Definition, args: Sequence[Any], kwargs: Keywords) -> Keywords:
    syntax, count = definition.syntax.args, len(definition.positional)
    names = [parameter.arg for parameter in definition.parameters]
    variables: Keywords = {}
    if syntax.vararg:
        args, variables[syntax.vararg.arg] = args[:count], tuple(args[count:])
    if syntax.kwarg:
        variables[syntax.kwarg.arg] = c.draft({k: x for k, x in kwargs.items() if k not in names})
        kwargs = {name: term for name, term in kwargs.items() if name in names}
    variables |= match_arguments(definition.name, names, count, args, kwargs)
    if absent := [name for name in names if name not in variables]:
        defaults = defaults_of(c, definition)
        for name in absent:
            if name not in defaults:
                raise ScriptError(f"{definition.name} is missing the argument '{name}'")
            variables[name] = defaults[name]
    return variables


def fit_argument(c: Compiler, term: Any, type: Type, what: str) -> Any:
    """A BroadcastingList takes one number for all its items."""
    for member in types.members(type):
        is_repeated = member.kind == "List" and member.origin
        if is_repeated and c.type_of(term) in types.NUMBERS:
            term = (term,) * member.origin
    return c.conform(term, type, what)


def inline(
    c: Compiler,
    definition: Definition,
    args: Sequence[Any],
    kwargs: Keywords,
    enclosing: Frame | None = None,
    is_typed: bool = True,
) -> Any:
    frame = Frame(definition, enclosing)
    frame.variables.update(_bind(c, definition, args, kwargs))
    is_typed = is_typed and definition.author != "library"
    annotations = declarations.annotations_of(definition) if is_typed else {}
    for name, annotation in annotations.items():
        if (type := declarations.optional_type(definition, annotation)) is None:
            continue
        if name == "return":
            frame.declared[RESULT] = type
        elif type.kind == "Object" and not isinstance(frame.variables.get(name), Dynamic):
            continue  # One of Python's own instances can be read where it is.
        elif name in (parameter.arg for parameter in definition.parameters):
            frame.declared[name] = type
            what = f"the argument '{name}' of {definition.name}"
            frame.variables[name] = fit_argument(c, frame.variables[name], type, what)
    syntax = definition.syntax
    with c.entering(frame):
        if isinstance(syntax, ast.Lambda):
            return expressions.evaluate(c, syntax.body)
        statements.run(c, [*syntax.body, ast.copy_location(ast.Return(None), syntax)])
        try:
            return usable(frame.variables[RESULT])
        except ScriptError as error:
            raise error.locate(definition.source, syntax, definition) from None
