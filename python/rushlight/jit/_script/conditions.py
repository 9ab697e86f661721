"""Truth, `and`, `or`, `not` and `isinstance`, and what each tells about variables' types."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.jit._script import calls, control, declarations, expressions, iteration, types
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.control import Facts, Test
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Choice, Draft, Dynamic, Instance, Record, Term, usable
from rushlight.jit._script.types import ANY, BOOL, NONE, NUMBER, TENSOR, Type

_CLASSES: dict[str, type] = {
    "None": type(None),
    "Tensor": Tensor,
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "str": str,
    "Device": rushlight.device,
    "List": list,
    "Tuple": tuple,
    "Dict": dict,
}


def truth(c: Compiler, term: Any) -> bool | Dynamic:
    term = usable(term)
    if (contents := c.contents(term)) is not None:
        return bool(contents)
    if isinstance(term, Choice):
        return control.for_each_option(c, term, lambda option: truth(c, option))
    if isinstance(term, Instance):
        return not hasattr(class_of(term), "__len__") or truth(c, iteration.length(c, term))
    if not isinstance(term, Dynamic | Draft | Tensor):
        return isinstance(term, Term) or bool(term)
    term = c.dynamic(term)
    if term.type == BOOL:
        return term
    if term.type.kind == "Optional":
        is_there = c.operator("aten::__isnot__", term, None)
        item = term.type.item
        return control.either(c, is_there, lambda: truth(c, c.cast(term, item)), lambda: False)
    if term.type.kind in ("List", "Dict", "str"):
        return c.operator("aten::gt", c.operator("aten::len", term), 0)
    return c.operator("aten::Bool", term)


def negation(c: Compiler, holds: bool | Dynamic) -> bool | Dynamic:
    return not holds if isinstance(holds, bool) else c.operator("aten::__not__", holds)


def test(c: Compiler, node: ast.expr) -> Test:
    match node:
        case ast.UnaryOp(op=ast.Not()):
            inner = test(c, node.operand)
            return Test(negation(c, inner.holds), inner.if_false, inner.if_true)
        case ast.BoolOp():
            return _combined(c, node.op, node.values)
        case ast.Call(func=ast.Name() | ast.Attribute(attr="isinstance")) if (
            calls.special_form(expressions.evaluate(c, node.func)) is is_instance
        ):
            return _instance_test(c, node)
    holds = truth(c, expressions.evaluate(c, node))
    match node:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            if isinstance(term := c.variables.get(name), Dynamic) and isinstance(holds, Dynamic):
                absent, present = {name: NONE}, {name: _without_none(term.type)}
                sides = (absent, present) if isinstance(op, ast.Is) else (present, absent)
                return Test(holds, *sides)
        case ast.Name(name) if isinstance(term := c.variables.get(name), Dynamic):
            return Test(holds, {name: _without_none(term.type)})
    return Test(holds)


def _without_none(type: Type) -> Type:
    return type.item if type.kind == "Optional" else type


def _combined(c: Compiler, op: ast.boolop, nodes: Sequence[ast.expr]) -> Test:
    first = test(c, nodes[0])
    if len(nodes) == 1:
        return first
    rest = [Test(True)]

    def later() -> Any:
        rest[0] = _combined(c, op, nodes[1:])
        return rest[0].holds

    if isinstance(op, ast.And):
        holds = control.branch(c, first, later, lambda: False)
        otherwise = _in_either(first, rest[0], True)
        return Test(holds, {**first.if_true, **rest[0].if_true}, otherwise)
    holds = control.branch(c, first, lambda: True, later)
    return Test(holds, _in_either(first, rest[0], False), {**first.if_false, **rest[0].if_false})


def _in_either(first: Test, second: Test, neutral: bool) -> Facts:
    """What holds once one of two tests has decided the matter, by not being `neutral`."""
    a, b = (each.if_false if neutral else each.if_true for each in (first, second))
    if first.holds is neutral:
        return b
    if second.holds is neutral and isinstance(first.holds, Dynamic):
        return a
    return {name: types.union((a[name], b[name])) for name in a if name in b}


def short_circuit(c: Compiler, op: ast.boolop, nodes: Sequence[ast.expr]) -> Any:
    """`and` or `or` where its value is wanted, which is one of its operands."""
    if len(nodes) == 1:
        return expressions.evaluate(c, nodes[0])
    if isinstance(nodes[0], ast.Compare | ast.Call) and _is_question(c, nodes[0]):
        first = test(c, nodes[0])
        decided = isinstance(op, ast.Or)
    else:
        decided = expressions.evaluate(c, nodes[0])
        first = Test(truth(c, decided))
        # As in TorchScript, a tensor counts only for its truth.
        if decided is first.holds or c.type_of(decided) == TENSOR:
            decided = isinstance(op, ast.Or)

    def early() -> Any:
        if isinstance(op, ast.Or) and isinstance(decided, Dynamic):
            narrower = _without_none(decided.type)
            return decided if narrower == decided.type else c.cast(decided, narrower)
        return decided

    def later() -> Any:
        result = short_circuit(c, op, nodes[1:])
        is_mixed = isinstance(first.holds, Dynamic) and c.type_of(decided) == BOOL
        return truth(c, result) if is_mixed else result

    return control.branch(c, first, *((early, later) if isinstance(op, ast.Or) else (later, early)))


def _is_question(c: Compiler, node: ast.Compare | ast.Call) -> bool:
    """Whether it gives a bool that may narrow a type."""
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.Is | ast.IsNot)
    return getattr(node.func, "id", getattr(node.func, "attr", "")) == "isinstance"


def is_instance(c: Compiler, node: ast.Call) -> bool | Dynamic:
    return _instance_test(c, node).holds


def class_of(term: Any) -> type:
    if isinstance(term, Draft):
        return type(term.contents)
    if isinstance(term, Dynamic | Instance | Record):
        return _class_for(term.type)
    return type(term)


def _class_for(type: Type) -> type:
    found = getattr(type.origin, "python_class", type.origin)
    return found or _CLASSES.get(type.kind, object)


def _wanted(c: Compiler, node: ast.expr) -> list[Any]:
    """Python's classes, and the types for what only an annotation can say."""
    if isinstance(node, ast.Tuple):
        return [kind for part in node.elts for kind in _wanted(c, part)]
    if isinstance(node, ast.Subscript):
        return [*types.members(declarations.required_type(c.frame.definition, node))]
    found = expressions.evaluate(c, node)
    kinds = found if isinstance(found, tuple) else getattr(found, "__args__", (found,))
    kinds = [getattr(kind, "__origin__", kind) for kind in kinds]
    if not all(isinstance(kind, type | Type) for kind in kinds):
        raise ScriptError(f"isinstance needs classes, but got {c.describe(found)}")
    return kinds


def _matches(type: Type, wanted: list[Any]) -> bool:
    return any(
        types.is_subtype(type, kind)
        if isinstance(kind, Type)
        else issubclass(_class_for(type), kind)
        for kind in wanted
    )


def _instance_test(c: Compiler, node: ast.Call) -> Test:
    if len(node.args) != 2 or node.keywords:
        raise ScriptError("isinstance takes a value and a class")
    term, wanted = expressions.evaluate(c, node.args[0]), _wanted(c, node.args[1])

    def is_known_instance(term: Any) -> bool:
        found = c.type_of(term)
        return any(
            found is not None and types.is_subtype(found, kind)
            if isinstance(kind, Type)
            else issubclass(class_of(term), kind)
            for kind in wanted
        )

    if isinstance(term, Choice):
        return Test(control.for_each_option(c, term, is_known_instance))
    if not isinstance(term, Dynamic):
        return Test(is_known_instance(term))
    possible = [*types.members(term.type)]
    if term.type == ANY:
        plain = [Type(kind) for kind in _CLASSES if kind not in ("List", "Tuple", "Dict")]
        possible = [*(kind for kind in wanted if isinstance(kind, Type)), *plain, ANY]
    elif NUMBER in possible:
        possible = [*(member for member in possible if member != NUMBER), *types.NUMBERS[1:3]]
    yes = [member for member in possible if _matches(member, wanted)]
    no = [member for member in possible if member not in yes]
    if term.type == ANY and {list, tuple, dict} & set(wanted):
        raise ScriptError("say what the container holds, as in jit.isinstance(x, List[int])")
    if not yes or not no:
        return Test(bool(yes))
    if term.type == ANY and not any(kind in (bool, BOOL) for kind in wanted):
        yes = [member for member in yes if member != BOOL] or yes
    holds = c.emit(
        "prim::isinstance", [term.value], BOOL, types=[types.to_graph(t).str() for t in yes]
    )
    if not isinstance(node.args[0], ast.Name):
        return Test(holds)
    return Test(holds, *({node.args[0].id: types.union(side)} for side in (yes, no)))
