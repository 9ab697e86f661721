"""Branches and loops: what they do to variables, and the nodes that carry those out of blocks."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from rushlight.jit._script import types
from rushlight.jit._script.builder import Scope
from rushlight.jit._script.compiler import RESULT, RETURNED, RUNNING, SKIPS, STOPS, Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import (
    UNSET,
    Choice,
    Dynamic,
    Unreachable,
    Unusable,
    is_static,
    like,
    usable,
)
from rushlight.jit._script.types import BOOL, FLOAT, INT, Type

Body = Callable[[], Any]
Facts = Mapping[str, Type]
FOREVER = 2**63 - 1


class Test(NamedTuple):
    """A condition, and the narrower types that variables have on either outcome."""

    holds: bool | Dynamic
    if_true: Facts = MappingProxyType({})
    if_false: Facts = MappingProxyType({})


@dataclass(eq=False)
class _Arm:
    scope: Scope
    variables: ChainMap[str, Any]
    result: Any = None
    raises: bool = False
    error: ScriptError | None = None


def _narrow(c: Compiler, facts: Facts) -> dict[str, Any]:
    narrowed = {
        name: c.cast(term, type)
        for name, type in facts.items()
        if isinstance(term := c.variables.get(name), Dynamic) and term.type != type
    }
    c.variables.update(narrowed)
    return narrowed


def _run_in(c: Compiler, arm: _Arm, body: Body) -> None:
    c.frame.variables = arm.variables
    with c.inside(arm.scope), c.deeper():
        try:
            arm.result = body()
        except Unreachable:
            arm.raises = True
        except ScriptError as error:
            # The library's code and PyTorch's have paths that a given model never takes.
            if not c.is_lenient and (c.is_trusted or not isinstance(error, UnsupportedError)):
                raise
            for node in reversed(list(arm.scope.block.nodes())):
                node.destroy()
            arm.raises, arm.error = True, error
            with contextlib.suppress(Unreachable):
                c.throw(f"this path could not be compiled: {error}", NotImplementedError)


def branch(c: Compiler, test: Test, yes: Body, no: Body, rest: Body | None = None) -> Any:
    """The result of one body or the other. If just one jumps away, `rest` follows the other."""
    if isinstance(test.holds, bool):
        _narrow(c, test.if_true if test.holds else test.if_false)
        return yes() if test.holds else no()
    before = c.variables
    node = c.node("prim::If", [test.holds.value])
    arms = [_Arm(c.open(node), before.new_child()) for _ in range(2)]
    narrowed = []
    for arm, body, facts in zip(arms, (yes, no), test[1:], strict=True):
        c.frame.variables = arm.variables
        with c.inside(arm.scope):
            narrowed.append(_narrow(c, facts))
        _run_in(c, arm, body)
    going_on = [arm for arm in arms if arm.variables[SKIPS] is not True]
    if rest and len(going_on) == 1 and not any(arm.raises for arm in arms):
        _run_in(c, going_on[0], rest)
    c.frame.variables = before
    alive = [arm for arm in arms if not arm.raises]
    if not alive:
        raise arms[0].error or arms[1].error or Unreachable
    if len(alive) == 1:
        c.hoist(alive[0].scope)
        before.update(alive[0].variables.maps[0])
        return alive[0].result
    for name in narrowed[0] | narrowed[1]:
        pairs = zip(arms, narrowed, strict=True)
        if all(arm.variables.get(name) is found.get(name, before[name]) for arm, found in pairs):
            arms[0].variables[name] = arms[1].variables[name] = before[name]
    merger = _Merger(c, node, test.holds, arms)
    before.update(merger.changes(before))
    return usable(merger.join(arms[0].result, arms[1].result, "the result"))


def either(c: Compiler, holds: bool | Dynamic, yes: Body, no: Body) -> Any:
    return branch(c, Test(holds), yes, no)


def _shared_type(c: Compiler, a: Any, b: Any) -> Type | None:
    """Only the library may leave an int on one path and a float on the other."""
    found = c.common_type([a, b])
    is_converted = found in (INT, FLOAT) and c.type_of(a) != c.type_of(b)
    return None if is_converted and not c.is_lenient else found


class _Merger:
    """Gives a prim::If an output for each thing that its arms leave different."""

    def __init__(self, c: Compiler, node: Any, holds: Dynamic, arms: list[_Arm]) -> None:
        self.c, self.node, self.holds, self.arms = c, node, holds, arms
        # The pair is kept so that its ids stay its own.
        self._joined: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def changes(self, before: Mapping[str, Any]) -> dict[str, Any]:
        first, second = (arm.variables for arm in self.arms)
        merged = {}
        for name in {**first.maps[0], **second.maps[0]}:
            if name in first and name in second and first[name] is second[name]:
                merged[name] = first[name]
                continue
            a, b = _left_by(first, name), _left_by(second, name)
            kept = b if a is UNSET else a
            if (a is UNSET or b is UNSET) and kept is before.get(name, UNSET):
                merged[name] = kept
            else:
                what = "the result" if name == RESULT else f"'{name}'"
                merged[name] = self.join(a, b, what, self.c.frame.declared.get(name))
        return merged

    def join(self, a: Any, b: Any, what: str, declared: Type | None = None) -> Any:
        if a is b or (type(a) is type(b) in (int, str, float) and repr(a) == repr(b)):
            return a
        if a is True and b is False:
            return self.holds
        if (key := (id(a), id(b))) not in self._joined:
            self._joined[key] = a, b, self._join_different(a, b, what, declared)
        return self._joined[key][2]

    def _join_different(self, a: Any, b: Any, what: str, declared: Type | None) -> Any:
        c = self.c
        given = [term for term in (a, b) if term is not UNSET]
        if unusable := [term for term in given if isinstance(term, Unusable)]:
            return unusable[0]
        if len(given) == 1 and is_static(given[0]):
            return given[0]
        if all(isinstance(term, tuple) and len(term) == len(given[0]) for term in given):
            sides = ([UNSET] * len(given[0]) if term is UNSET else term for term in (a, b))
            items = [self.join(x, y, what) for x, y in zip(*sides, strict=True)]
            return next((x for x in items if isinstance(x, Unusable)), like(given[0], items))
        type = c.type_of(given[0]) if len(given) == 1 else _shared_type(c, a, b)
        if type is None and declared and all(c.fits(term, declared) for term in given):
            type = declared
        if type is not None:
            return self._output((a, b), type)
        is_data = all(c.common_type([term]) for term in given)
        if not is_data and all(isinstance(term, Choice) or is_static(term) for term in given):
            return self._choice(a, b)
        kinds = " on one path and ".join(map(c.describe, given))
        return Unusable(f"{what} has no one type here: it is {kinds} on another")

    def _output(self, terms: Iterable[Any], type: Type) -> Any:
        values = []
        for arm, term in zip(self.arms, terms, strict=True):
            with self.c.inside(arm.scope):
                values.append(self.c.value(term, type))
        for arm, value in zip(self.arms, values, strict=True):
            arm.scope.block.registerOutput(value)
        return self.c.term(self.c.add_output(self.node, type), type)

    def _choice(self, a: Any, b: Any) -> Choice:
        options: tuple[Any, ...] = ()
        positions = []
        for arm, term in zip(self.arms, (a, b), strict=True):
            if isinstance(term, Choice):
                with self.c.inside(arm.scope):
                    positions.append(self.c.operator("aten::add", term.position, len(options)))
                options += term.options
            else:
                positions.append(UNSET if term is UNSET else len(options))
                options += () if term is UNSET else (term,)
        return Choice(self._output(positions, INT), options)


def _left_by(variables: Mapping[str, Any], name: str) -> Any:
    """What an arm leaves in a variable for the code after it."""
    if name in RUNNING:
        return variables[name]
    if variables[RETURNED] is True or (name not in variables and variables[SKIPS] is True):
        return UNSET
    return variables.get(name, Unusable(f"'{name}' is not defined on every path that leads here"))


def for_each_option(c: Compiler, choice: Choice, use: Callable[[Any], Any]) -> Any:
    """Halving keeps the nesting shallow for a long list of modules."""

    def among(start: int, stop: int) -> Any:
        if stop - start == 1:
            return use(choice.options[start])
        middle = (start + stop) // 2
        is_early = c.operator("aten::lt", choice.position, middle)
        return either(c, is_early, lambda: among(start, middle), lambda: among(middle, stop))

    return among(0, len(choice.options))


def unless_skipping(c: Compiler, body: Body) -> None:
    def skipping() -> None:
        c.variables.update(
            dict.fromkeys([SKIPS] if c.frame.loops else [SKIPS, STOPS, RETURNED], True)
        )

    def running() -> None:
        c.variables.update(RUNNING)
        body()

    either(c, c.variables[SKIPS], skipping, running)


def unroll(c: Compiler, items: Iterable[Any], body: Callable[[Any], None]) -> None:
    c.frame.loops += 1
    try:
        for item in items:
            c.variables[SKIPS] = c.variables[STOPS]
            unless_skipping(c, lambda: body(item))  # noqa: B023
    finally:
        c.frame.loops -= 1
    c.variables[SKIPS] = c.variables[STOPS] = c.variables[RETURNED]


def loop(
    c: Compiler,
    trips: Any,
    assigned: Iterable[str],
    body: Callable[[Dynamic], None],
    begins: bool | Dynamic = True,
    goes_on: Body = lambda: True,
) -> None:
    """The body is compiled again whenever it leaves a variable with a wider type than it found."""
    before = c.variables
    carried: dict[str, Type] = {}
    for name in assigned:
        term = before.get(name, UNSET)
        type = c.frame.declared.get(name) if term is None else None
        if term is UNSET:
            before[name] = Unusable(f"'{name}' is set only inside a loop: set it before, too")
        elif type := type or c.common_type([term]):
            carried[name] = type
        elif not isinstance(term, Unusable):
            before[name] = Unusable(f"a loop changes '{name}', which is {c.describe(term)}")
    while True:
        firsts = [c.value(before[name], type) for name, type in carried.items()]
        node = c.node("prim::Loop", [c.value(trips, INT), c.value(begins), *firsts])
        scope = c.open(node, repeats=True)
        c.frame.variables = before.new_child()
        c.frame.loops += 1
        try:
            with c.inside(scope), c.deeper():
                inputs = [c.add_input(scope.block, type) for type in (INT, *carried.values())]
                for value, name in zip(inputs[1:], carried, strict=True):
                    value.setDebugName(name if name.isidentifier() else "")
                entering = dict(
                    zip(carried, map(c.term, inputs[1:], carried.values()), strict=True)
                )
                go = _run_body(c, entering, lambda: body(Dynamic(inputs[0], INT)), goes_on)  # noqa: B023
                if not _widen(c, carried, before):
                    carried |= _types_of_exit(c)
                    lasts = [c.value(c.variables[name], type) for name, type in carried.items()]
                    for value in (c.value(go), *lasts):
                        scope.block.registerOutput(value)
                    break
        finally:
            c.frame.loops -= 1
        node.destroy()
    c.frame.variables = before
    for name, type in carried.items():
        if name in RUNNING:
            with c.inside(c.scope, node):
                node.addInput(c.value(RUNNING[name], type))
            c.add_input(scope.block, type)
        before[name] = c.term(c.add_output(node, type), type)
    before[SKIPS] = before[STOPS] = before[RETURNED]


def _run_body(c: Compiler, entering: dict[str, Any], body: Body, goes_on: Body) -> Any:
    """Whether to go round again."""
    c.variables.update(entering)
    try:
        body()
        go = either(c, c.variables[STOPS], lambda: False, goes_on)
    except Unreachable:
        c.frame.variables = ChainMap(entering | RUNNING)
        return False
    if c.variables[RETURNED] is True:
        c.variables.update(entering)
    return go


def _widen(c: Compiler, carried: dict[str, Type], before: ChainMap[str, Any]) -> bool:
    changed = False
    for name, type in list(carried.items()):
        last = c.variables[name]
        found = c.type_of(last)
        is_converted = found in types.NUMBERS and not types.is_subtype(found, type)
        if last is UNSET or (c.fits(last, type) and (c.is_lenient or not is_converted)):
            continue
        changed = True
        declared = c.frame.declared.get(name)
        wider = declared if declared and c.fits(last, declared) else None
        if wider := wider or _shared_type(c, Dynamic(None, type), last):
            carried[name] = wider
            continue
        del carried[name]
        before[name] = (
            last
            if isinstance(last, Unusable)
            else Unusable(
                f"'{name}' is {type} before a loop, but {c.describe(last)} after its body"
            )
        )
    return changed


def _types_of_exit(c: Compiler) -> dict[str, Type]:
    if c.variables[RETURNED] is False:
        return {}
    return {RETURNED: BOOL, RESULT: c.required_type(c.variables[RESULT])}
