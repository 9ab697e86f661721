"""Compiles a whole function or method, and calls one that has been compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight import _C
from rushlight.jit._script import calls, declarations, known, types
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import MAX_DEPTH, Definition, ScriptError, UnsupportedError
from rushlight.jit._script.terms import UNSET, Unreachable
from rushlight.jit._script.types import NONE, TENSOR, Type

Body = Callable[[Compiler, list[Any], dict[str, Any]], Any]


@dataclass(eq=False)
class Signature:
    name: str
    parameters: dict[str, Type]
    defaults: dict[str, Any]
    # None until it is inferred.
    result: Type | None

    def bind(self, c: Compiler, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names = [*self.parameters]
        given = self.defaults | calls.match_arguments(self.name, names, len(names), args, kwargs)
        if absent := [name for name in names if name not in given]:
            raise ScriptError(f"{self.name} is missing the argument '{absent[0]}'")
        return [given[name] for name in names]

    def accepts(self, c: Compiler, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        try:
            return all(map(c.fits, self.bind(c, args, kwargs), self.parameters.values()))
        except ScriptError:
            return False


@dataclass(eq=False)
class Compiled:
    signature: Signature
    # None for a method of an interface, which each run looks up.
    routine: Any
    always_raises: bool = False

    @classmethod
    def of(cls, routine: Any) -> Compiled:
        graph = routine._source()
        names = [argument.name for argument in routine.schema.arguments]
        inputs = [types.from_graph(value.type(), types.NAMED) for value in graph.inputs()]
        defaults = dict(zip(reversed(names), reversed(routine.defaults), strict=False))
        result = types.from_graph(next(graph.outputs()).type(), types.NAMED)
        parameters = dict(zip(names, inputs, strict=True))
        return cls(Signature(routine.name, parameters, defaults, result), routine)

    def call(
        self, c: Compiler, args: Sequence[Any], kwargs: dict[str, Any], is_method: bool = False
    ) -> Any:
        signature = self.signature
        inputs: list[Any] = []
        pairs = zip(signature.parameters.items(), signature.bind(c, args, kwargs), strict=True)
        for (name, type), term in pairs:
            what = f"the argument '{name}' of {signature.name}"
            is_receiver = is_method and not inputs
            term = term if is_receiver else calls.fit_argument(c, known.lift(term), type, what)
            inputs.append(c.value(term, None if is_receiver else type))
        kind = "prim::CallMethod" if is_method else "prim::CallFunction"
        callee = {"callee": self.routine._source()} if self.routine else {}
        result = c.emit(kind, inputs, signature.result or NONE, name=signature.name, **callee)
        if self.always_raises:
            raise Unreachable
        return result


def signature_of(
    definition: Definition, receiver: Type | None = None, given: dict[str, Type] | None = None
) -> Signature:
    """A parameter without an annotation has its default's type, or else is a tensor."""
    syntax = definition.syntax
    if starred := syntax.args.vararg or syntax.args.kwarg:
        error = UnsupportedError("a compiled function cannot take *args or **kwargs")
        raise error.locate(definition.source, starred)
    c = Compiler(definition, types.NAMED)
    try:
        defaults = calls.defaults_of(c, definition)
    except Unreachable:
        raise ScriptError("computing a default raises").locate(definition.source, syntax) from None
    annotations = declarations.annotations_of(definition) | (given or {})

    def read(name: str, node: Any) -> Type:
        try:
            return declarations.required_type(definition, annotations[name])
        except ScriptError as error:
            raise error.locate(definition.source, node) from None

    parameters: dict[str, Type] = {}
    for parameter in definition.parameters:
        name = parameter.arg
        if receiver and not parameters:
            type = receiver
        elif name in annotations:
            type = read(name, parameter)
        else:
            type = defaults.get(name) is not None and c.type_of(defaults[name]) or TENSOR
        parameters[name] = types.optional(type) if defaults.get(name, UNSET) is None else type
    has_result = "return" in annotations and definition.author != "library"
    result = read("return", getattr(syntax, "returns", None) or syntax) if has_result else None
    return Signature(definition.name, parameters, defaults, result)


def compile_routine(
    definition: Definition,
    signature: Signature,
    body: Body | None = None,
    named: dict[str, Type] = types.NAMED,
) -> Compiled:
    """`body` stands in for a plain call of the definition."""
    c = Compiler(definition, named)
    c.mark(definition.syntax)
    inputs = []
    for name, type in signature.parameters.items():
        inputs.append(c.add_input(c.scope.block, type).setDebugName(name))
    terms = [*map(c.term, inputs, signature.parameters.values())]
    count = len(definition.positional)
    keywords = dict(zip([*signature.parameters][count:], terms[count:], strict=True))
    result = UNSET
    try:
        try:
            if body:
                result = body(c, terms[:count], keywords)
            else:
                result = calls.inline(c, definition, terms[:count], keywords)
        except Unreachable:
            signature.result = signature.result or NONE
        if signature.result in (None, types.ANY):
            signature.result = NONE if result is UNSET else c.required_type(result)
        c.graph.registerOutput(c.exact_value(result, signature.result))
        _C._jit_pass_dce(c.graph)
        routine = _function_of(c, signature)
    except RecursionError:
        cause = f"the code nests too deeply: the limit is {MAX_DEPTH}, or Python's own"
        raise ScriptError(cause).locate(definition.source, definition.syntax) from None
    except ScriptError as error:
        raise error.locate_if_nowhere(definition.source, definition.syntax) from None
    return Compiled(signature, routine, result is UNSET)


def _function_of(c: Compiler, signature: Signature) -> Any:
    """The finished graph, with the defaults of its last parameters."""
    values: list[Any] = []
    for name, type in reversed(signature.parameters.items()):
        if name not in signature.defaults:
            break
        default = calls.fit_argument(c, signature.defaults[name], type, f"the default of '{name}'")
        values.insert(0, known.python_value(default))
    try:
        return _C.ScriptFunction(signature.name, c.graph, values)
    except (OverflowError, TypeError) as error:
        raise ScriptError(f"{signature.name} cannot keep its defaults: {error}") from None
