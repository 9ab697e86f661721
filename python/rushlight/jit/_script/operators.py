"""Python's unary, binary and comparison operators, on every kind of term."""

from __future__ import annotations

import ast
import operator
from typing import Any

from rushlight.jit._script import (
    attributes,
    calls,
    conditions,
    containers,
    control,
    iteration,
    known,
    text,
    types,
)
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Choice, Draft, Dynamic, Instance, Term, usable
from rushlight.jit._script.types import BOOL, INT, NUMBERS, STR, TENSOR, Type

# Python's name, the operator for tensors, and the one for numbers.
_BINARY: dict[type, tuple[str, str, str]] = {
    ast.Add: ("add", "add", "add"),
    ast.Sub: ("sub", "sub", "sub"),
    ast.Mult: ("mul", "mul", "mul"),
    ast.Div: ("truediv", "div", "div"),
    ast.FloorDiv: ("floordiv", "floor_divide", "floordiv"),
    ast.Mod: ("mod", "remainder", "remainder"),
    ast.Pow: ("pow", "pow", "pow"),
    ast.MatMult: ("matmul", "matmul", "matmul"),
    ast.BitAnd: ("and", "bitwise_and", "__and__"),
    ast.BitOr: ("or", "bitwise_or", "__or__"),
    ast.BitXor: ("xor", "bitwise_xor", "__xor__"),
    ast.LShift: ("lshift", "bitwise_left_shift", "__lshift__"),
    ast.RShift: ("rshift", "bitwise_right_shift", "__rshift__"),
}
# Each with the comparison that takes its operands the other way round.
_ORDERS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "eq"),
    ast.NotEq: ("ne", "ne"),
    ast.Lt: ("lt", "gt"),
    ast.LtE: ("le", "ge"),
    ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
}


def kind_of(c: Compiler, term: Any) -> str:
    """Also for a container that has no type."""
    if isinstance(term, Draft):
        return "Dict" if isinstance(term.contents, dict) else "List"
    if isinstance(term, tuple | list | dict):
        return "Tuple" if isinstance(term, tuple) else "List" if isinstance(term, list) else "Dict"
    found = c.type_of(term)
    return found.kind if found else ""


def changeable(c: Compiler, container: Any) -> Dynamic:
    container = c.present(usable(container))
    if not isinstance(container, Dynamic | Draft):
        raise ScriptError(f"this {c.describe(container)} is a constant, which cannot be changed")
    return c.dynamic(container)


def _special(c: Compiler, name: str, receiver: Any, *args: Any) -> Any:
    return calls.call(c, attributes.get(c, receiver, f"__{name}__"), list(args), {})


def _as_int(c: Compiler, term: Any) -> Any:
    return c.conform(term, INT) if c.type_of(term) == BOOL else term


def unary(c: Compiler, op: Any, operand: Any) -> Any:
    name = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}[op]
    if isinstance(operand, int | float | complex):
        return known.fold(c, getattr(operator, name), operand)
    operand = _as_int(c, c.present(operand))
    if op is ast.UAdd:
        return operand
    if op is ast.USub:
        return c.operator("aten::neg", operand)
    if c.type_of(operand) == INT:
        return c.operator("aten::sub", -1, operand)
    return c.operator("aten::bitwise_not", operand)


def binary(c: Compiler, op: type, a: Any, b: Any) -> Any:
    python, for_tensors, for_numbers = _BINARY[op]
    a, b = c.present(a), c.present(b)
    left, right = kind_of(c, a), kind_of(c, b)
    if op is ast.Add and left in ("List", "Tuple") and right in ("List", "Tuple"):
        return containers.concatenated(c, a, b)
    if op is ast.Mult and {left, right} & {"List", "Tuple"}:
        return containers.repeated(c, *((a, b) if left in ("List", "Tuple") else (b, a)))
    if known.can_fold(c, (a, b)):
        return known.fold(c, getattr(operator, f"__{python}__"), a, b)
    if left == "Object":
        return _special(c, python, a, b)
    if left == "str" and op is ast.Mod:
        return text.percent_format(c, a, b)
    if "Tensor" in (left, right):
        if left != "Tensor" and op is ast.Sub:
            return c.operator("aten::rsub", b, a)
        commutes = left != "Tensor" and op in (ast.Add, ast.Mult)
        return c.operator(f"aten::{for_tensors}", *((b, a) if commutes else (a, b)))
    if not (left == right == "bool" and op in (ast.BitAnd, ast.BitOr, ast.BitXor)):
        a, b = _as_int(c, a), _as_int(c, b)
    if right == "str" and op is ast.Mult:
        a, b = b, a
    is_text = c.type_of(a) == STR and c.type_of(b) == (STR if op is ast.Add else INT)
    if is_text or all(c.type_of(term) in NUMBERS for term in (a, b)):
        result = c.operator(f"aten::{for_numbers}", a, b)
        if result.type != TENSOR:
            return result
    raise _mismatch(c, python, a, b)


def _mismatch(c: Compiler, name: str, a: Any, b: Any) -> ScriptError:
    advice = "; test it against None first" * ("Optional" in (kind_of(c, a), kind_of(c, b)))
    return ScriptError(f"cannot apply '{name}' to {c.describe(a)} and {c.describe(b)}{advice}")


def in_place(c: Compiler, op: type, target: Any, operand: Any) -> Any:
    target = c.present(target)
    kind = kind_of(c, target)
    if kind == "Tensor" and op is not ast.MatMult:
        return c.operator(f"aten::{_BINARY[op][1]}_", target, operand)
    if kind == "List" and op is ast.Add:
        containers.extend(c, target, operand)
        return usable(target)
    if kind == "List" and op is ast.Mult:
        items, target = containers.repeated(c, target, operand), changeable(c, target)
        c.operator("aten::clear", target)
        containers.extend(c, target, items)
        return target
    if kind == "Object" and attributes.has(c, target, f"__i{_BINARY[op][0]}__"):
        return _special(c, f"i{_BINARY[op][0]}", target, operand)
    return binary(c, op, target, operand)


def compare(c: Compiler, op: type, a: Any, b: Any) -> Any:
    if isinstance(a, Choice):
        return control.for_each_option(c, a, lambda option: compare(c, op, option, b))
    if isinstance(b, Choice):
        return control.for_each_option(c, b, lambda option: compare(c, op, a, option))
    if op in (ast.Is, ast.IsNot):
        return _identical(c, a, b, op is ast.Is)
    if op in (ast.In, ast.NotIn):
        holds = contains(c, c.present(b), a)
        return holds if op is ast.In else conditions.negation(c, holds)
    name, mirrored = _ORDERS[op]
    if known.can_fold(c, (a, b)):
        return known.fold(c, getattr(operator, name), a, b)
    if op not in (ast.Eq, ast.NotEq):
        a, b = c.present(a), c.present(b)
    left, right = kind_of(c, a), kind_of(c, b)
    if "Tensor" in (left, right) and a is not None and b is not None:
        return (
            c.operator(f"aten::{name}", a, b)
            if left == "Tensor"
            else (c.operator(f"aten::{mirrored}", b, a))
        )
    if left == "Object" and isinstance(a, Dynamic):
        return _special(c, name, a, b)
    if left == right == "str" or all(c.type_of(term) in NUMBERS for term in (a, b)):
        return c.operator(f"aten::{name}", _as_int(c, a), _as_int(c, b))
    if op not in (ast.Eq, ast.NotEq):
        raise _mismatch(c, name, a, b)
    holds = _equal(c, a, b)
    return holds if op is ast.Eq else conditions.negation(c, holds)


def _identical(c: Compiler, a: Any, b: Any, expected: bool) -> Any:
    a, b = usable(a), usable(b)
    if a is b or not (isinstance(a, Dynamic) or isinstance(b, Dynamic)):
        return (a is b) == expected
    first, second = c.type_of(a), c.type_of(b)
    if not (first and second and _overlap(first, second)):
        return not expected
    return c.operator("aten::__is__" if expected else "aten::__isnot__", a, b)


def _overlap(a: Type, b: Type) -> bool:
    pairs = ((x, y) for x in types.members(a) for y in types.members(b))
    return any(types.is_subtype(x, y) or types.is_subtype(y, x) for x, y in pairs)


def _equal(c: Compiler, a: Any, b: Any) -> Any:
    """A tuple can equal a list, since a shape is a list here."""
    if a is None or b is None:
        return _identical(c, a, b, True)
    first, second = c.contents(a), c.contents(b)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        if len(first) != len(second):
            return False
        return iteration.all_of(c, [*zip(first, second, strict=True)], lambda pair: _same(c, *pair))
    if not (c.type_of(a) and c.type_of(b)):
        return not isinstance(a, Term) and not isinstance(b, Term) and a == b
    if kind_of(c, a) == "List" and isinstance(b, tuple):
        b = c.draft(list(b))
    elif kind_of(c, b) == "List" and isinstance(a, tuple):
        a = c.draft(list(a))
    are_lists = kind_of(c, a) == "List" and c.type_of(a) == c.type_of(b)
    return c.operator("aten::eq" if are_lists else "prim::equal", a, b)


def _same(c: Compiler, a: Any, b: Any) -> Any:
    return conditions.truth(c, compare(c, ast.Eq, a, b))


def contains(c: Compiler, container: Any, item: Any) -> Any:
    if known.can_fold(c, (container, item)):
        return known.fold(c, operator.contains, container, item)
    kind = kind_of(c, container)
    if isinstance(container, Instance | set | frozenset) or c.contents(container) is not None:
        return iteration.any_of(c, container, lambda other: _same(c, item, other))
    if kind == "Object":
        return _special(c, "contains", container, item)
    if kind == "Tensor":
        return conditions.truth(c, c.operator("aten::any", c.operator("aten::eq", container, item)))
    return c.operator("aten::__contains__", container, item)
