"""The methods of lists, tuples and dicts, done in the compiler where their contents are known."""

from __future__ import annotations

import ast
from typing import Any

from rushlight.jit._script import control, indexing, iteration, known, operators, types
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Draft, Dynamic, Record, usable
from rushlight.jit._script.types import Type


def _infer(draft: Any, type: Type) -> None:
    """An empty container takes its type from what is first put in it."""
    if isinstance(draft, Draft) and not (draft.built or draft.contents or draft.type):
        draft.type = type


def _as_item(c: Compiler, container: Dynamic, item: Any) -> Dynamic:
    type = container.type.item
    return Dynamic(c.value(c.conform(item, type, f"an item of this {container.type}"), type), type)


def _checked(c: Compiler, draft: Draft, item: Any) -> Any:
    what = f"an item of this {draft.type}"
    return c.conform(item, draft.type.item, what) if draft.type else item


def append(c: Compiler, target: Any, item: Any) -> None:
    if (contents := c.editable(target)) is not None:
        contents.append(_checked(c, target, item))
        return
    _infer(target, types.list_of(c.required_type(item)))
    target = operators.changeable(c, target)
    c.operator("aten::append", target, _as_item(c, target, item))


def extend(c: Compiler, target: Any, items: Any) -> None:
    items = iteration.collect(c, items)
    if (contents := c.contents(items)) is not None:
        for item in list(contents):
            append(c, target, item)
    else:
        _infer(target, items.type)
        c.operator("aten::extend", operators.changeable(c, target), items)


def store(c: Compiler, target: Any, key: Any, item: Any) -> None:
    """`target[key] = item`, for a list or a dict."""
    contents = c.editable(target)
    if contents is not None and isinstance(key, int | str | float):
        known.attempt(c, contents.__setitem__, key, _checked(c, target, item))
        return
    if operators.kind_of(c, target) == "Dict":
        _infer(target, Type("Dict", (c.required_type(key), c.required_type(item))))
    target = operators.changeable(c, target)
    if target.type.kind not in ("List", "Dict") or isinstance(key, slice):
        part = "a slice" if isinstance(key, slice) else "an item"
        raise ScriptError(f"cannot assign to {part} of {target.type}")
    c.operator("aten::_set_item", target, key, _as_item(c, target, item))


def update(c: Compiler, target: Any, other: Any) -> None:
    entries = method(c, other, "items") if operators.kind_of(c, other) == "Dict" else other
    iteration.for_each(
        c, entries, lambda entry: store(c, target, *iteration.unpack(c, entry, 2)), (), True
    )


def concatenated(c: Compiler, a: Any, b: Any) -> Any:
    first, second = c.contents(a), c.contents(b)
    if first is not None and second is not None:
        if isinstance(a, tuple):
            return (*first, *second)
        return Draft([*first, *second], c.scope, getattr(a, "type", None))
    type = c.required_type(usable(a if first is None else b))
    sides = (Dynamic(c.value(side, type), type) for side in (a, b))
    return c.operator("aten::add", *sides)


def repeated(c: Compiler, sequence: Any, times: Any) -> Any:
    contents = c.contents(sequence)
    if contents is None:
        return c.operator("aten::mul", sequence, times)
    if not (isinstance(times, int) and c.is_trusted):
        return c.operator("aten::mul", c.draft(list(contents)), times)
    return tuple(contents) * times if isinstance(sequence, tuple) else c.draft(contents * times)


def _replace(c: Compiler, record: Record, **changes: Any) -> Record:
    fields = record.type.fields
    if unknown := changes.keys() - set(fields):
        raise ScriptError(f"{record.type} has no field '{min(unknown)}'")
    items = (changes.get(name, item) for name, item in zip(fields, record, strict=True))
    return Record.of(record.type, items)


def _get(c: Compiler, entries: Any, key: Any, default: Any = None) -> Any:
    is_there = operators.compare(c, ast.In, key, entries)
    return control.either(c, is_there, lambda: indexing.get_item(c, entries, key), lambda: default)


_READERS = ("copy", "count", "index")
_OWN: dict[str, Any] = {
    "_replace": _replace,
    "append": append,
    "extend": extend,
    "get": _get,
    "update": update,
}


def method(c: Compiler, receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from rushlight.jit._script.calls import invoke

    if name in _OWN:
        return invoke(c, _OWN[name], name, (receiver, *args), kwargs)
    contents = c.contents(receiver)
    if isinstance(contents, dict) and name in ("items", "keys", "values"):
        return c.draft([*map(known.lift, getattr(contents, name)())])
    if name in _READERS and known.can_fold(c, (receiver, *args)):
        return known.fold(c, getattr(known.python_value(receiver), name), *args)
    if name in (*_READERS, "items", "keys", "values"):
        target = c.dynamic(c.draft(list(receiver)) if isinstance(receiver, tuple) else receiver)
    else:
        if name == "insert" and len(args) == 2:
            _infer(receiver, types.list_of(c.required_type(args[1])))
        target = operators.changeable(c, receiver)
    return c.operator(f"aten::{name}", target, *args, **kwargs)
