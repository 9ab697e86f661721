"""Walks over whatever a `for` can: unrolled if the length is known, and otherwise as a loop."""

from __future__ import annotations

import ast
import enum
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rushlight.jit._script import (
    attributes,
    calls,
    conditions,
    containers,
    control,
    indexing,
    known,
    operators,
)
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Draft, Dynamic, Instance, Term, usable
from rushlight.jit._script.types import INT

# Of a range that a loop could walk just as well.
_MOST_UNROLLED = 64


@dataclass(eq=False)
class Walk(Term):
    """A sequence, as its length and a way to get the item at a position."""

    # A negative count means none.
    count: int | Dynamic
    item: Callable[[Any], Any]
    # Whether the position must be known, as it must among modules.
    must_unroll: bool = False


def walk(c: Compiler, term: Any) -> Walk:
    term = c.present(usable(term))
    if isinstance(term, Walk):
        return term
    if isinstance(term, range):
        return Walk(len(term), functools.partial(_step, c, term.start, term.step))
    if isinstance(term, Instance):
        return walk(c, calls.call(c, attributes.get(c, term, "__iter__"), [], {}))
    contents = c.contents(term)
    if contents is None and isinstance(term, str | set | frozenset | enum.EnumType):
        contents = term
    if isinstance(term, Draft) and isinstance(contents, list):  # The body may assign to its items.
        return Walk(len(contents), functools.partial(indexing.get_item, c, term), must_unroll=True)
    if contents is not None:
        items = [*map(known.lift, contents)]
        return Walk(len(items), items.__getitem__, must_unroll=True)
    kind = operators.kind_of(c, term)
    if kind in ("Dict", "str"):
        return walk(c, c.operator("aten::keys" if kind == "Dict" else "aten::list", term))
    if kind not in ("List", "Tensor", "Object"):
        raise ScriptError(f"cannot iterate over {c.describe(term)}")
    return Walk(length(c, term), functools.partial(indexing.get_item, c, term))


def _step(c: Compiler, start: Any, step: Any, position: Any) -> Any:
    offset = position if isinstance(step, int) and step == 1 else _math(c, ast.Mult, position, step)
    return offset if isinstance(start, int) and start == 0 else _math(c, ast.Add, offset, start)


def _math(c: Compiler, op: type, a: Any, b: Any) -> Any:
    return operators.binary(c, op, a, b)


def length(c: Compiler, term: Any) -> Any:
    term = c.present(term)
    if (contents := c.contents(term)) is not None:
        return len(contents)
    if isinstance(term, Walk):
        return (
            max(term.count, 0)
            if isinstance(term.count, int)
            else c.operator("prim::max", term.count, 0)
        )
    if operators.kind_of(c, term) == "Object":
        return calls.call(c, attributes.get(c, term, "__len__"), [], {})
    if known.can_fold(c, [term]):
        return known.fold(c, len, term)
    return c.operator("aten::len", term)


def make_range(c: Compiler, *args: Any) -> Any:
    if not 1 <= len(args) <= 3:
        raise ScriptError(f"range takes one to three arguments, not {len(args)}")
    bounds = [
        c.operator("aten::Int", arg) if operators.kind_of(c, arg) == "Tensor" else arg
        for arg in args
    ]
    bounds = [c.conform(bound, INT, "an argument of range") for bound in bounds]
    if known.can_fold(c, bounds):
        return known.fold(c, range, *bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    count = stop if len(bounds) == 1 else c.operator("aten::__range_length", start, stop, step)
    return Walk(count, functools.partial(_step, c, start, step))


def zipped(c: Compiler, *sequences: Any, strict: bool = False) -> Walk:
    """Beside a sequence that must be unrolled, one that is too short raises IndexError."""
    walks = [walk(c, sequence) for sequence in sequences]
    counts = [each.count for each in walks]
    if strict:
        for other in counts[1:]:
            differ = operators.compare(c, ast.NotEq, counts[0], other)
            fail = functools.partial(c.throw, "zip: the lengths differ", ValueError)
            control.either(c, differ, fail, lambda: None)
    must_unroll = any(each.must_unroll for each in walks)
    known_counts = [count for count in counts if isinstance(count, int)]
    count: Any = min(known_counts, default=0)
    if not must_unroll and len(known_counts) < len(counts):
        count = functools.reduce(functools.partial(c.operator, "prim::min"), counts)
    return Walk(count, lambda at: tuple(each.item(at) for each in walks), must_unroll)


def enumerated(c: Compiler, iterable: Any, start: Any = 0) -> Walk:
    inner = walk(c, iterable)
    return Walk(inner.count, lambda at: (_step(c, start, 1, at), inner.item(at)), inner.must_unroll)


def backwards(c: Compiler, sequence: Any) -> Walk:
    inner = walk(c, sequence)
    last = _math(c, ast.Sub, inner.count, 1)
    return Walk(inner.count, lambda at: inner.item(_math(c, ast.Sub, last, at)), inner.must_unroll)


def mapped(c: Compiler, function: Any, *sequences: Any) -> Walk:
    inner = zipped(c, *sequences)
    return Walk(
        inner.count, lambda at: calls.call(c, function, [*inner.item(at)], {}), inner.must_unroll
    )


def for_each(
    c: Compiler,
    term: Any,
    body: Callable[[Any], None],
    assigned: Iterable[str] = (),
    prefers_unrolling: bool = False,
) -> None:
    is_statement = not (prefers_unrolling or c.is_lenient)
    # The body of a user's loop may change the list that it walks.
    if is_statement and isinstance(term, Draft) and term.contents and c.type_of(term):
        term = c.dynamic(term)
    found = walk(c, term)
    if found.must_unroll and is_statement and not c.is_trusted:
        raise ScriptError("a saved program can loop only over a range or a list")
    is_short = isinstance(found.count, int) and found.count <= _MOST_UNROLLED
    if isinstance(found.count, int) and (found.must_unroll or (is_short and not is_statement)):
        control.unroll(c, range(found.count), lambda at: body(found.item(at)))
    else:
        control.loop(c, found.count, assigned, lambda at: body(found.item(at)))


def to_list(c: Compiler, iterable: Any = ()) -> Any:
    iterable = c.present(iterable)
    if c.contents(iterable) is None and operators.kind_of(c, iterable) == "List":
        return c.operator("aten::list", iterable)
    result = c.draft([])
    for_each(c, iterable, lambda item: containers.append(c, result, item), (), True)
    return usable(result)


def collect(c: Compiler, iterable: Any = ()) -> Any:
    """A tuple if the length is known, and otherwise a list, which may be the iterable itself."""
    iterable = c.present(iterable)
    if (contents := c.contents(iterable)) is not None:
        return tuple(map(known.lift, contents))
    if operators.kind_of(c, iterable) == "List":
        return c.dynamic(iterable)
    items = to_list(c, iterable)
    return items if (contents := c.contents(items)) is None else tuple(contents)


def unpack(c: Compiler, term: Any, count: int, starred: int | None = None) -> list[Any]:
    items = collect(c, term)
    if isinstance(items, Dynamic):
        if starred is None:
            node = c.node("prim::ListUnpack", [items.value], [items.type.item] * count)
            return [c.term(output, items.type.item) for output in node.outputs()]
        is_short = operators.compare(c, ast.Lt, length(c, items), count - 1)
        fail = functools.partial(c.throw, "not enough values to unpack", ValueError)
        control.either(c, is_short, fail, lambda: None)
    elif len(items) != count if starred is None else len(items) < count - 1:
        raise ScriptError(f"cannot unpack {len(items)} values into {count}")
    elif starred is None:
        return list(items)
    after = starred + 1 - count
    middle = to_list(c, indexing.get_item(c, items, slice(starred, after or None)))
    ends = [indexing.get_item(c, items, at) for at in (*range(starred), *range(after, 0))]
    return [*ends[:starred], middle, *ends[starred:]]


def reduce(c: Compiler, iterable: Any, first: Any, combine: Callable[[Any, Any], Any]) -> Any:
    total = f"<total {c.depth}>"

    def body(item: Any) -> None:
        combined = combine(c.variables[total], item)
        c.variables[total] = combined

    c.variables[total] = first
    for_each(c, iterable, body, [total], True)
    return usable(c.variables.pop(total))


def any_of(c: Compiler, iterable: Any, holds: Callable[[Any], Any] = lambda item: item) -> Any:
    def combine(found: Any, item: Any) -> Any:
        return control.either(c, found, lambda: True, lambda: conditions.truth(c, holds(item)))

    return reduce(c, iterable, False, combine)


def all_of(c: Compiler, iterable: Any, holds: Callable[[Any], Any] = lambda item: item) -> Any:
    def combine(so_far: Any, item: Any) -> Any:
        return control.either(c, so_far, lambda: conditions.truth(c, holds(item)), lambda: False)

    return reduce(c, iterable, True, combine)
