"""The functions of Python and of Rushlight that a script calls without their source."""

from __future__ import annotations

import ast
import collections
import functools
import math
import operator
import typing
import warnings
from collections.abc import Hashable
from typing import Any

import rushlight
from rushlight import _C, jit
from rushlight.autograd.profiler import record_function
from rushlight.jit._script import (
    attributes,
    calls,
    conditions,
    containers,
    control,
    expressions,
    indexing,
    iteration,
    operators,
    tensors,
    text,
    types,
)
from rushlight.jit._script.builder import has_operator
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import Choice, Dynamic, Handler, Namespace, Unreachable
from rushlight.jit._script.types import FLOAT, TENSOR, Type
from rushlight.nn.utils import parametrize

_MATH = [function for function in vars(math).values() if callable(function)]


@functools.cache
def _pure_functions() -> frozenset[Any]:
    """What Python may call while compiling, when all the arguments are known."""
    of_python = abs, bin, bool, chr, complex, divmod, float, hex, int, max, min, oct, ord, pow
    more = repr, round, set, frozenset, slice, sorted, str, sum, issubclass, operator.index
    ours = rushlight.finfo, rushlight.iinfo, rushlight.device, rushlight.promote_types
    return frozenset([*of_python, *more, *ours, *_MATH])


def is_pure(callee: Any) -> bool:
    return callable(callee) and isinstance(callee, Hashable) and callee in _pure_functions()


def replacement(callee: Any) -> Any:
    return _table().get(callee) if callable(callee) and isinstance(callee, Hashable) else None


def _operator(kind: str) -> Any:
    def call(c: Compiler, *args: Any, **kwargs: Any) -> Any:
        return c.operator(kind, *args, **kwargs)

    return call


def _converter(kind: str, type: Type) -> Any:
    def convert(c: Compiler, term: Any) -> Any:
        return term if c.type_of(term) == type else c.operator(kind, term)

    return convert


def _math(name: str) -> Any:
    to_float = _converter("aten::Float", FLOAT)

    def call(c: Compiler, *args: Any) -> Any:
        is_real = name not in ("ceil", "floor", "gcd")
        numbers = (to_float(c, x) if is_real or c.type_of(x) == TENSOR else x for x in args)
        result = c.operator(f"aten::{name}", *numbers) if has_operator(f"aten::{name}") else None
        if result is None or result.type == TENSOR:
            raise UnsupportedError(f"scripts have no math.{name} of these arguments")
        return result

    return call


def _extreme(kind: str, for_tensors: str) -> Any:
    def call(c: Compiler, first: Any, *others: Any) -> Any:
        items = (first, *others) if others else iteration.collect(c, first)
        if isinstance(items, Dynamic):
            return c.operator(kind, items)
        if not items:
            c.throw("the sequence is empty", ValueError)
        has_tensor = TENSOR in map(c.type_of, items)
        pair = functools.partial(c.operator, for_tensors if has_tensor else kind)
        return functools.reduce(pair, items)

    return call


def _total(op: type, neutral: int) -> Any:
    def call(c: Compiler, iterable: Any, start: Any = neutral) -> Any:
        items = iteration.collect(c, iterable)
        if isinstance(items, Dynamic) and isinstance(start, int):
            if items.type.item == TENSOR:
                start = c.operator("aten::tensor", start)
            elif items.type.item in (FLOAT, types.NUMBER):
                start = Dynamic(c.value(start, items.type.item), items.type.item)
        return iteration.reduce(c, items, start, functools.partial(operators.binary, c, op))

    return call


def _round(c: Compiler, number: Any) -> Any:
    return c.operator("aten::Int", c.operator("aten::round", number))


def _divmod(c: Compiler, a: Any, b: Any) -> Any:
    return operators.binary(c, ast.FloorDiv, a, b), operators.binary(c, ast.Mod, a, b)


def _sorted(c: Compiler, iterable: Any, *, reverse: Any = False) -> Any:
    items = c.dynamic(iteration.to_list(c, iterable))
    c.operator("aten::sort", items, reverse)
    return items


def _dict(c: Compiler, entries: Any = (), /, **more: Any) -> Any:
    result = c.draft({})
    containers.update(c, result, entries)
    for name, term in more.items():
        indexing.set_item(c, result, name, term)
    return result


def _print(c: Compiler, *terms: Any) -> None:
    shown = [term if isinstance(term, Dynamic) else text.to_text(c, term) for term in terms]
    c.node("prim::Print", [*map(c.value, shown)])


def _attribute_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ScriptError("the name of an attribute must be a constant")
    return name


def _get_attribute(c: Compiler, owner: Any, name: Any, *default: Any) -> Any:
    try:
        return attributes.get(c, owner, _attribute_name(name))
    except attributes.NoAttribute:
        if not default:
            raise
        return default[0]


def _has_attribute(c: Compiler, owner: Any, name: Any) -> bool:
    return attributes.has(c, owner, _attribute_name(name))


def _set_attribute(c: Compiler, owner: Any, name: Any, term: Any) -> None:
    attributes.assign(c, owner, _attribute_name(name), term)


def _class_of(c: Compiler, term: Any) -> Any:
    if isinstance(term, Choice):
        return control.for_each_option(c, term, conditions.class_of)
    return conditions.class_of(term)


class _Super(Namespace):
    def __init__(self, c: Compiler, cls: Any = None, receiver: Any = None) -> None:
        definition = c.frame.definition
        if cls is None:
            cls, receiver = definition.owner, expressions.lookup(c, definition.positional[0].arg)
        order = conditions.class_of(receiver).__mro__
        if cls not in order:
            raise ScriptError("super() needs a method of the object's own class")
        self.classes, self.receiver = order[order.index(cls) + 1 :], receiver

    def attribute(self, compiler: Any, name: str) -> Any:
        return attributes.of_class(compiler, self.classes, self.receiver, name)


class _Label(Namespace):
    """A profiler's range, which has no place among nodes that are reordered and fused."""

    def attribute(self, compiler: Any, name: str) -> Any:
        return Handler(_constant(None))


def _assert(c: Compiler, condition: Any, message: Any = "") -> None:
    def fail() -> None:
        c.throw(text.to_text(c, message), AssertionError)

    control.either(c, conditions.truth(c, condition), lambda: None, fail)


def _warn(c: Compiler, message: Any, category: Any = None, stacklevel: Any = 1) -> None:
    c.operator("aten::warn", text.to_text(c, message))


def unwrap_optional(c: Compiler, term: Any) -> Any:
    _assert(c, operators.compare(c, ast.IsNot, term, None), "unwrapping a null optional")
    return c.cast(term, term.type.item) if operators.kind_of(c, term) == "Optional" else term


def fork(c: Compiler, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The call is compiled into a block, which then becomes a graph of what it reads."""
    holder = c.node("prim::fork")
    scope = c.open(holder, repeats=True)
    variables = c.variables
    with c.inside(scope):
        try:
            result = calls.call(c, function, args, kwargs)
        except Unreachable:
            c.frame.variables, result = variables, None
        type = c.required_type(result)
        output = c.value(result)
    task = _C.Graph()
    copies: dict[int, Any] = {}
    captured = []

    def copy_of(value: Any) -> Any:
        if value.unique() not in copies:
            captured.append(value)
            copies[value.unique()] = task.addInput()
            copies[value.unique()].setType(value.type())
        return copies[value.unique()]

    for node in scope.block.nodes():
        copy = task.insertNode(task.createClone(node, copy_of))
        copies.update(zip((x.unique() for x in node.outputs()), copy.outputs(), strict=True))
    task.registerOutput(copy_of(output))
    holder.destroy()
    return c.emit("prim::fork", captured, Type("Future", (type,)), Subgraph=task)


def wait(c: Compiler, future: Any) -> Any:
    return c.operator("aten::wait", future)


def _device(c: Compiler, name: Any, index: Any = None) -> Any:
    if c.type_of(name) == types.DEVICE:
        return name
    if index is not None:
        name = text.format_method(c, "{}:{}", name, index)
    return c.operator("aten::device", name)


def _constant(value: Any) -> Any:
    return lambda c, *args, **kwargs: value


@functools.cache
def _table() -> dict[Any, Any]:
    handlers: dict[Any, Any] = {
        **{function: _math(function.__name__) for function in _MATH},
        abs: lambda c, x: c.operator("aten::abs" if c.type_of(x) == TENSOR else "prim::abs", x),
        all: lambda c, items: iteration.all_of(c, items),
        any: lambda c, items: iteration.any_of(c, items),
        bool: conditions.truth,
        callable: lambda c, term: isinstance(term, Handler | Namespace) or callable(term),
        chr: _operator("aten::chr"),
        complex: _operator("aten::Complex"),
        dict: _dict,
        divmod: _divmod,
        enumerate: iteration.enumerated,
        float: _converter("aten::Float", FLOAT),
        getattr: _get_attribute,
        hasattr: _has_attribute,
        int: _converter("aten::Int", types.INT),
        iter: lambda c, iterable: iterable,
        len: iteration.length,
        list: iteration.to_list,
        map: iteration.mapped,
        max: _extreme("prim::max", "aten::max"),
        min: _extreme("prim::min", "aten::min"),
        ord: _operator("aten::ord"),
        pow: lambda c, a, b: operators.binary(c, ast.Pow, a, b),
        print: _print,
        range: iteration.make_range,
        repr: _operator("prim::repr"),
        reversed: iteration.backwards,
        round: _round,
        setattr: _set_attribute,
        slice: lambda c, *bounds: slice(*bounds),
        sorted: _sorted,
        str: text.to_text,
        sum: _total(ast.Add, 0),
        super: _Super,
        tuple: iteration.collect,
        type: _class_of,
        zip: iteration.zipped,
        collections.OrderedDict: _dict,
        math.degrees: lambda c, x: operators.binary(c, ast.Mult, x, 180 / math.pi),
        math.radians: lambda c, x: operators.binary(c, ast.Mult, x, math.pi / 180),
        math.prod: _total(ast.Mult, 1),
        math.trunc: _converter("aten::Int", types.INT),
        operator.index: _converter("aten::Int", types.INT),
        typing.cast: lambda c, type, term: term,
        warnings.warn: _warn,
        _C._transforms.innermost: _constant(None),
        parametrize._cache.get: _constant(None),
        jit._unwrap_optional: unwrap_optional,
        jit.fork: fork,
        jit.is_scripting: _constant(True),
        jit.is_tracing: _constant(False),
        jit.wait: wait,
        rushlight.Size: iteration.to_list,
        rushlight._assert: _assert,
        rushlight._check: lambda c, condition, message=None: _assert(c, condition, "check failed"),
        rushlight.as_tensor: tensors.as_tensor,
        rushlight.autograd.backward: tensors.backward,
        rushlight.autograd.grad: tensors.gradients,
        record_function: lambda c, *names: _Label(),
        rushlight.compiler.is_compiling: _constant(False),
        rushlight.device: _device,
        rushlight.enable_grad: lambda c: tensors.GradMode(c, True),
        rushlight.get_default_dtype: lambda c: c.operator(
            "prim::dtype", c.operator("aten::empty", [0])
        ),
        rushlight.is_autocast_enabled: _constant(False),
        rushlight.is_grad_enabled: _operator("aten::is_grad_enabled"),
        rushlight.no_grad: lambda c: tensors.GradMode(c, False),
        rushlight.overrides.has_torch_function: _constant(False),
        rushlight.overrides.has_torch_function_variadic: _constant(False),
        rushlight.set_grad_enabled: lambda c, mode: tensors.GradMode(c, mode, True),
        rushlight.tensor: tensors.from_data,
    }
    forms = {
        isinstance: conditions.is_instance,
        jit.annotate: expressions.annotate,
        jit.isinstance: conditions.is_instance,
    }
    return {callee: Handler(function) for callee, function in handlers.items()} | {
        callee: calls.Form(form) for callee, form in forms.items()
    }
