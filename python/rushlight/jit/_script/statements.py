"""Compiles statements."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.jit._script import (
    attributes,
    calls,
    conditions,
    control,
    declarations,
    expressions,
    indexing,
    iteration,
    operators,
    text,
)
from rushlight.jit._script.compiler import RESULT, RETURNED, SKIPS, STOPS, Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import UNSET, Dynamic, Unreachable, Unusable


def run(c: Compiler, statements: Sequence[ast.stmt]) -> None:
    _drain(c, list(reversed(statements)))


def _drain(c: Compiler, pending: list[ast.stmt]) -> None:
    while pending and c.variables[SKIPS] is False:
        node = pending.pop()
        frame = c.frame
        c.mark(node)
        try:
            if isinstance(node, ast.If):
                _if(c, node, pending)
            elif type(node) in _STATEMENTS:
                _STATEMENTS[type(node)](c, node)
            else:
                raise UnsupportedError(f"scripts have no '{type(node).__name__.lower()}' statement")
        except ScriptError as error:
            error.locate(frame.definition.source, node, frame.definition)
            raise
    if pending and c.variables[SKIPS] is not True:
        control.unless_skipping(c, lambda: _drain(c, pending))


def _if(c: Compiler, node: ast.If, pending: list[ast.stmt]) -> None:
    test = conditions.test(c, node.test)
    if isinstance(test.holds, bool):
        pending += reversed(control.branch(c, test, lambda: node.body, lambda: node.orelse))
    else:
        bodies = (lambda: run(c, node.body)), (lambda: run(c, node.orelse))
        control.branch(c, test, *bodies, lambda: _drain(c, pending))


def assign(c: Compiler, target: ast.expr, term: Any) -> None:
    if isinstance(target, ast.Name):
        declared = c.frame.declared.get(target.id)
        if declared and c.fits(term, declared):
            term = c.conform(term, declared)
        if isinstance(term, Dynamic) and term.value.debugName().isdigit():
            term.value.setDebugName(target.id)
        c.variables[target.id] = term
    elif isinstance(target, ast.Attribute):
        attributes.assign(c, expressions.evaluate(c, target.value), target.attr, term)
    elif isinstance(target, ast.Subscript):
        container, index = (expressions.evaluate(c, part) for part in (target.value, target.slice))
        indexing.set_item(c, container, index, term)
    elif isinstance(target, ast.Tuple | ast.List):
        starred = [isinstance(part, ast.Starred) for part in target.elts]
        items = iteration.unpack(
            c, term, len(starred), starred.index(True) if any(starred) else None
        )
        for part, item in zip(target.elts, items, strict=True):
            assign(c, part.value if isinstance(part, ast.Starred) else part, item)


def _assign(c: Compiler, node: ast.Assign) -> None:
    if node.type_comment and len(node.targets) == 1:
        _declare(c, node.targets[0], node.type_comment, node.value)
        return
    term = expressions.evaluate(c, node.value)
    for target in node.targets:
        assign(c, target, term)


def _declare(c: Compiler, target: ast.expr, annotation: Any, value: ast.expr | None) -> None:
    declared = None if c.is_lenient else declarations.optional_type(c.frame.definition, annotation)
    if declared and isinstance(target, ast.Name):
        c.frame.declared[target.id] = declared
    if value is None:
        return
    term = expressions.evaluate_as(c, value, declared, f"'{ast.unparse(target)}'")
    if declared and isinstance(target, ast.Attribute):
        attributes.assign(c, expressions.evaluate(c, target.value), target.attr, term, declared)
    else:
        assign(c, target, term)


def _update(c: Compiler, node: ast.AugAssign) -> None:
    def updated(old: Any) -> Any:
        return operators.in_place(c, type(node.op), old, expressions.evaluate(c, node.value))

    target = node.target
    if isinstance(target, ast.Name):
        assign(c, target, updated(expressions.evaluate(c, target)))
        return
    owner = expressions.evaluate(c, target.value)
    if isinstance(target, ast.Attribute):
        attributes.assign(c, owner, target.attr, updated(attributes.get(c, owner, target.attr)))
    else:
        indexing.update_item(c, owner, expressions.evaluate(c, target.slice), updated)


def _delete(c: Compiler, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            c.variables[target.id] = Unusable(f"'{target.id}' has been deleted")
        elif isinstance(target, ast.Subscript):
            container, index = (expressions.evaluate(c, x) for x in (target.value, target.slice))
            c.operator("aten::Delete", operators.changeable(c, container), index)
        else:
            raise UnsupportedError("a script can delete only variables and items")


def _return(c: Compiler, node: ast.Return) -> None:
    declared = c.frame.declared.get(RESULT)
    if node.value:
        result = expressions.evaluate_as(c, node.value, declared, "the result")
    else:
        result = c.conform(None, declared, "the result on every path") if declared else None
    c.variables.update({SKIPS: True, STOPS: True, RETURNED: True, RESULT: result})


def _jump(c: Compiler, node: ast.Break | ast.Continue) -> None:
    if not c.frame.loops:
        raise ScriptError("there is no loop around this statement")
    c.variables.update({SKIPS: True, STOPS: isinstance(node, ast.Break)})


def _parts(nodes: Sequence[ast.AST], skipped: Any) -> Iterator[ast.AST]:
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skipped):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _assigned(node: ast.For | ast.While) -> list[str]:
    parts = _parts([node], ast.FunctionDef | ast.Lambda | ast.comprehension)
    names = (x.id for x in parts if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load))
    return [*dict.fromkeys(names)]


def _for(c: Compiler, node: ast.For) -> None:
    if node.orelse:
        raise UnsupportedError("a loop of a script cannot have an 'else'")

    def body(item: Any) -> None:
        assign(c, node.target, item)
        run(c, node.body)

    iteration.for_each(c, expressions.evaluate(c, node.iter), body, _assigned(node))


def _while(c: Compiler, node: ast.While) -> None:
    if node.orelse:
        raise UnsupportedError("a loop of a script cannot have an 'else'")

    def holds() -> Any:
        return conditions.test(c, node.test).holds

    if (begins := holds()) is False:
        return
    control.loop(c, control.FOREVER, _assigned(node), lambda _: run(c, node.body), begins, holds)
    breaks = any(isinstance(x, ast.Break) for x in _parts(node.body, ast.For | ast.While))
    if isinstance(node.test, ast.Constant) and not breaks:
        if c.variables[RESULT] is UNSET:
            raise Unreachable
        c.variables.update({SKIPS: True, STOPS: True, RETURNED: True})


def _raise(c: Compiler, node: ast.Raise) -> None:
    if node.exc is None:
        raise UnsupportedError("a script has no exception to raise again")
    called = node.exc if isinstance(node.exc, ast.Call) else None
    exception = expressions.evaluate(c, called.func if called else node.exc)
    if not (isinstance(exception, type) and issubclass(exception, BaseException)):
        raise ScriptError(f"expected a class of exceptions, but got {c.describe(exception)}")
    args = tuple(expressions.evaluate(c, arg) for arg in called.args) if called else ()
    c.throw(text.to_text(c, args[0] if len(args) == 1 else args or ""), exception)


def _assert(c: Compiler, node: ast.Assert) -> None:
    def fail() -> None:
        message = expressions.evaluate(c, node.msg) if node.msg else ast.unparse(node.test)
        c.throw(text.to_text(c, message), AssertionError)

    control.branch(c, conditions.test(c, node.test), lambda: None, fail)


def _with(c: Compiler, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        run(c, node.body)
        return
    item = node.items[position]
    manager = expressions.evaluate(c, item.context_expr)
    entered = calls.call(c, attributes.get(c, manager, "__enter__"), [], {})
    if item.optional_vars:
        assign(c, item.optional_vars, entered)
    _with(c, node, position + 1)
    calls.call(c, attributes.get(c, manager, "__exit__"), [None, None, None], {})


def _define(c: Compiler, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise UnsupportedError("a function inside a script cannot have decorators")
    c.variables[node.name] = calls.closure(c, node)


def _import_from(c: Compiler, node: ast.ImportFrom) -> None:
    if not c.is_lenient or node.module is None:
        raise UnsupportedError("scripts have no 'import' statement")
    for alias in node.names:
        module = importlib.import_module(node.module)
        c.variables[alias.asname or alias.name] = getattr(module, alias.name)


_STATEMENTS: dict[type, Callable[[Compiler, Any], Any]] = {
    ast.AnnAssign: lambda c, node: _declare(c, node.target, node.annotation, node.value),
    ast.Assert: _assert,
    ast.Assign: _assign,
    ast.AugAssign: _update,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.Delete: _delete,
    ast.Expr: lambda c, node: expressions.evaluate(c, node.value),
    ast.For: _for,
    ast.FunctionDef: _define,
    ast.ImportFrom: _import_from,
    ast.Pass: lambda c, node: None,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.While: _while,
    ast.With: _with,
}
