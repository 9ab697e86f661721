"""Compiles expressions to terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.jit._script import (
    attributes,
    calls,
    conditions,
    containers,
    control,
    declarations,
    indexing,
    iteration,
    known,
    operators,
    statements,
    tensors,
    text,
    types,
)
from rushlight.jit._script.compiler import Compiler, Frame
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import Dynamic, Handler, usable
from rushlight.jit._script.types import INT, TENSOR, Type

# Tuples that hold one another twice over grow exponentially, in few lines of a file.
_MOST_NESTED_ITEMS = 100_000


def evaluate(c: Compiler, node: ast.expr) -> Any:
    frame = c.frame
    try:
        handler = _EXPRESSIONS.get(type(node))
        if handler is None or not (c.is_trusted or isinstance(node, _IN_FILES)):
            name = re.sub("(?<=.)([A-Z])", r" \1", type(node).__name__).lower()
            raise UnsupportedError(f"scripts have no '{name}' expression")
        return handler(c, node)
    except ScriptError as error:
        error.locate(frame.definition.source, node, frame.definition)
        raise


def evaluate_as(c: Compiler, node: ast.expr, type: Type | None, what: str) -> Any:
    """With the type that the program has declared, which `tolist` and comprehensions need."""
    if type is None:
        return evaluate(c, node)
    match node:
        case ast.Call(func=ast.Attribute(value=receiver, attr="tolist"), args=[]):
            term = tensors.to_list(c, evaluate(c, receiver), type)
        case ast.ListComp() | ast.DictComp() if type.kind in ("List", "Dict") and c.is_trusted:
            term = _comprehension(c, node, type)
        case _:
            term = evaluate(c, node)
    return c.conform(term, type, what)


def lookup(c: Compiler, name: str) -> Any:
    frame: Frame | None = c.frame
    while frame:
        if name in frame.variables:
            return usable(frame.variables[name])
        frame = frame.enclosing
    try:
        return known.lift(c.frame.definition.lookup(name))
    except KeyError:
        raise ScriptError(f"undefined value '{name}'") from None


def _items(c: Compiler, nodes: Sequence[ast.expr]) -> Any:
    """A list of terms, or a list of the graph's if a starred part has no known length."""
    items: Any = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            part = iteration.collect(c, evaluate(c, node.value))
        else:
            part = (evaluate(c, node),)
        if isinstance(items, list) and (contents := c.contents(part)) is not None:
            items += contents
        else:
            items = operators.binary(c, ast.Add, items, part)
    return items


def _tuple(c: Compiler, node: ast.Tuple) -> Any:
    items = _items(c, node.elts)
    if not isinstance(items, list):
        return items
    if not c.is_trusted:
        pending, count = [item for item in items if isinstance(item, tuple)], 0
        while pending:
            count += len(inner := pending.pop()) + 1
            pending += (item for item in inner if isinstance(item, tuple))
            if count > _MOST_NESTED_ITEMS:
                raise ScriptError(f"a tuple nests more than {_MOST_NESTED_ITEMS} items")
    return tuple(items)


def _list(c: Compiler, node: ast.List) -> Any:
    items = _items(c, node.elts)
    return c.draft(items) if isinstance(items, list) else items


def _dict(c: Compiler, node: ast.Dict) -> Any:
    result = c.draft({})
    for key, item in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(c, result, evaluate(c, item))
        else:
            indexing.set_item(c, result, evaluate(c, key), evaluate(c, item))
    return result


def _comprehension(c: Compiler, node: Any, type: Type | None = None) -> Any:
    """A generator expression is a list too."""
    result = c.draft({} if isinstance(node, ast.DictComp) else [])
    result.type = type

    def produce(clauses: Sequence[Any]) -> None:
        if not clauses and isinstance(node, ast.DictComp):
            indexing.set_item(c, result, evaluate(c, node.key), evaluate(c, node.value))
        elif not clauses:
            containers.append(c, result, evaluate(c, node.elt))
        elif isinstance(clause := clauses[0], ast.comprehension):

            def body(item: Any) -> None:
                statements.assign(c, clause.target, item)
                produce([*clause.ifs, *clauses[1:]])

            iteration.for_each(c, evaluate(c, clause.iter), body, prefers_unrolling=True)
        else:
            test = conditions.test(c, clause)
            control.branch(c, test, lambda: produce(clauses[1:]), lambda: None)

    inner = Frame(c.frame.definition, c.frame)
    # As a layer over the variables around it, it lets a condition narrow those.
    inner.variables.maps += c.variables.maps
    with c.entering(inner):
        produce(node.generators)
    return usable(result)


def _call(c: Compiler, node: ast.Call) -> Any:
    callee = evaluate(c, node.func)
    if (form := calls.special_form(callee)) is not None:
        return form(c, node)
    if any(isinstance(arg, ast.Starred) for arg in node.args):
        args = _items(c, node.args)
        if not isinstance(args, list):
            if not tensors.takes_sizes(callee):
                raise UnsupportedError("a starred argument needs a length that is known beforehand")
            args = [args]
    else:
        args = [evaluate(c, arg) for arg in node.args]
    kwargs = {}
    for keyword in node.keywords:
        term = evaluate(c, keyword.value)
        entries = {keyword.arg: term} if keyword.arg else c.contents(term)
        if not isinstance(entries, dict):
            raise UnsupportedError("** needs a dict whose keys are known beforehand")
        kwargs.update(entries)
    c.mark(node)
    return calls.call(c, callee, args, kwargs)


def annotate(c: Compiler, node: ast.Call) -> Any:
    args = [*node.args, *(keyword.value for keyword in node.keywords)]
    if len(args) != 2:
        raise ScriptError("annotate takes a type and a value")
    type = declarations.required_type(c.frame.definition, args[0])
    term = evaluate_as(c, args[1], type, "the value")
    # A variable that starts as None takes its type from here.
    if term is None and type.kind == "Optional":
        return Dynamic(c.graph.insertConstant(None, types.to_graph(type)), type)
    return term


def _subscript(c: Compiler, node: ast.Subscript) -> Any:
    if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
        owner, index = c.present(evaluate(c, node.value.value)), evaluate(c, node.slice)
        if c.type_of(owner) == TENSOR and c.type_of(index) == INT:
            return c.operator("aten::size", owner, index)
        return indexing.get_item(c, attributes.get(c, owner, "shape"), index)
    return indexing.get_item(c, evaluate(c, node.value), evaluate(c, node.slice))


def _slice(c: Compiler, node: ast.Slice) -> slice:
    return slice(*(part and evaluate(c, part) for part in (node.lower, node.upper, node.step)))


def _conditional(c: Compiler, node: ast.IfExp) -> Any:
    test = conditions.test(c, node.test)
    return control.branch(c, test, lambda: evaluate(c, node.body), lambda: evaluate(c, node.orelse))


def _unary(c: Compiler, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return conditions.test(c, node).holds
    return operators.unary(c, type(node.op), evaluate(c, node.operand))


def _binary(c: Compiler, node: ast.BinOp) -> Any:
    return operators.binary(c, type(node.op), evaluate(c, node.left), evaluate(c, node.right))


def _compare(c: Compiler, node: ast.Compare) -> Any:
    def chain(left: Any, position: int) -> Any:
        right = evaluate(c, node.comparators[position])
        result = operators.compare(c, type(node.ops[position]), left, right)
        if position + 1 == len(node.ops):
            return result
        holds = conditions.truth(c, result)
        return control.either(
            c, holds, lambda: conditions.truth(c, chain(right, position + 1)), lambda: False
        )

    return chain(evaluate(c, node.left), 0)


def _named(c: Compiler, node: ast.NamedExpr) -> Any:
    term = evaluate(c, node.value)
    statements.assign(c, node.target, term)
    return term


def _lambda(c: Compiler, node: ast.Lambda) -> Handler:
    return calls.closure(c, node)


_EXPRESSIONS: dict[type, Callable[[Compiler, Any], Any]] = {
    ast.Attribute: lambda c, node: attributes.get(c, evaluate(c, node.value), node.attr),
    ast.BinOp: _binary,
    ast.BoolOp: lambda c, node: conditions.short_circuit(c, node.op, node.values),
    ast.Call: _call,
    ast.Compare: _compare,
    ast.Constant: lambda c, node: node.value,
    ast.Dict: _dict,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.IfExp: _conditional,
    ast.JoinedStr: lambda c, node: text.f_string(c, node),
    ast.Lambda: _lambda,
    ast.List: _list,
    ast.ListComp: _comprehension,
    ast.Name: lambda c, node: lookup(c, node.id),
    ast.NamedExpr: _named,
    ast.Slice: _slice,
    ast.Subscript: _subscript,
    ast.Tuple: _tuple,
    ast.UnaryOp: _unary,
}
# All that PyTorch writes into an archive.
_IN_FILES = (
    ast.Attribute | ast.BinOp | ast.Call | ast.Constant | ast.Dict | ast.List | ast.Name
) | (ast.Subscript | ast.Tuple | ast.UnaryOp)
