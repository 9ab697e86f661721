"""`x[index]` and `x[index] = y`."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from rushlight.jit._script import attributes, calls, containers, control, known, operators, types
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import Choice, Draft, Instance, is_static
from rushlight.jit._script.types import INT, TENSOR

_PICKS = types.list_of(types.optional(TENSOR))


def get_item(c: Compiler, container: Any, index: Any) -> Any:
    container = c.present(container)
    if isinstance(container, Choice):
        return control.for_each_option(c, container, lambda option: get_item(c, option, index))
    kind = operators.kind_of(c, container)
    if kind == "Tensor":
        view, picks = _selection(c, container, index)
        if picks:
            return c.operator("aten::index", view, picks)
        # x[:] is a new handle on x, whose shape can change by itself.
        return c.operator("aten::alias", view) if view is container else view
    if kind == "Object":
        return calls.call(c, attributes.get(c, container, "__getitem__"), [index], {})
    if isinstance(index, Choice):
        return control.for_each_option(c, index, lambda option: get_item(c, container, option))
    contents = c.contents(container)
    if contents is not None and known.is_known(c, index):
        found = known.lift(known.attempt(c, operator.getitem, contents, index))
        is_new_list = isinstance(index, slice) and isinstance(found, list)
        return Draft(found, c.scope, getattr(container, "type", None)) if is_new_list else found
    if known.can_fold(c, (container, index)):
        return known.fold(c, operator.getitem, container, index)
    if contents and not isinstance(index, slice):
        items = tuple(contents.values() if isinstance(contents, dict) else contents)
        if is_static(items) and not c.common_type(items):
            return _chosen(c, contents, items, index)
    if isinstance(container, tuple):
        container = c.draft(list(container))
    if isinstance(index, slice):
        step = 1 if index.step is None else index.step
        return c.operator("aten::slice", container, index.start, index.stop, step)
    if kind not in ("List", "Tuple", "Dict", "str"):
        advice = "; test it against None first" * (kind == "Optional")
        raise ScriptError(f"cannot index {c.describe(container)}{advice}")
    return c.operator("aten::__getitem__", container, index)


def _chosen(c: Compiler, contents: Any, items: tuple[Any, ...], index: Any) -> Choice:
    """Looking the index up in a list or a dict of positions checks it, too."""
    positions: Any = list(range(len(items)))
    if isinstance(contents, dict):
        positions = dict(zip(contents, positions, strict=True))
    return Choice(c.operator("aten::__getitem__", positions, index), items)


def set_item(c: Compiler, container: Any, index: Any, item: Any) -> None:
    container = c.present(container)
    kind = operators.kind_of(c, container)
    if kind == "Tensor":
        _write(c, *_selection(c, container, index), item)
    elif kind == "Object" and not isinstance(container, Instance):
        calls.call(c, attributes.get(c, container, "__setitem__"), [index, item], {})
    else:
        containers.store(c, container, index, item)


def update_item(c: Compiler, container: Any, index: Any, updated: Callable[[Any], Any]) -> None:
    if c.type_of(container) != TENSOR:
        set_item(c, container, index, updated(get_item(c, container, index)))
        return
    view, picks = _selection(c, container, index)
    result = updated(c.operator("aten::index", view, picks) if picks else view)
    if picks or not result.value.node().kind().endswith("_"):
        _write(c, view, picks, result)


def _write(c: Compiler, view: Any, picks: Draft | None, item: Any) -> None:
    is_number = c.type_of(item) in types.NUMBERS
    if picks and is_number:
        c.operator("aten::index_put_", view, picks, c.operator("aten::new_full", view, (), item))
    elif picks:
        c.operator("aten::index_put_", view, picks, item)
    elif is_number:
        c.operator("aten::fill_", view, item)
    else:
        c.operator("aten::copy_", view, item)


def _selection(c: Compiler, tensor: Any, index: Any) -> tuple[Any, Draft | None]:
    """The view that numbers, slices and None make, and the tensors that then pick from it.

    What follows an ellipsis is applied from the last dimension, so the rank is not needed.
    """
    items = [_index_item(c, item) for item in (index if isinstance(index, tuple) else (index,))]
    ellipses = [at for at, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise ScriptError("an index can have only one ellipsis")
    split = ellipses[0] if ellipses else len(items)
    is_picking = [c.type_of(item) == TENSOR for item in items]
    view, dim, picks = tensor, 0, []
    for at, item in enumerate(items[:split]):
        view = _applied(c, view, dim, item)
        if is_picking[at]:
            picks.append(item)
            dim = _past(c, dim, item, ast.Add, items[at + 1 : split])
        elif c.type_of(item) != INT:
            picks.append(None)
            dim = operators.binary(c, ast.Add, dim, 1)
    trailing: list[Any] = []
    dim = -1
    for at in reversed(range(split + 1, len(items))):
        view = _applied(c, view, dim, items[at])
        if is_picking[at]:
            trailing.insert(0, items[at])
            dim = _past(c, dim, items[at], ast.Sub, items[split + 1 : at])
        elif c.type_of(items[at]) != INT:
            trailing.insert(0, None)
            dim = operators.binary(c, ast.Sub, dim, 1)
    if not any(is_picking):
        return view, None
    as_list = functools.partial(Draft, home=c.scope, type=_PICKS)
    if not any(is_picking[split:]):
        while picks[-1] is None:
            picks.pop()
        return view, as_list(picks)
    return view, c.operator("prim::picks_around_ellipsis", view, as_list(picks), as_list(trailing))


def _past(c: Compiler, dim: Any, picks: Any, op: type, remaining: list[Any]) -> Any:
    """A mask takes as many dimensions as it has, which only a run can tell."""
    if all(c.type_of(item) == TENSOR or item == slice(None) for item in remaining):
        return 0
    return operators.binary(c, op, dim, c.operator("prim::dims_picked", picks))


def _index_item(c: Compiler, item: Any) -> Any:
    item = c.present(item)
    kind = operators.kind_of(c, item)
    if item is None or item is ... or isinstance(item, slice) or kind in ("int", "Tensor"):
        return item
    if kind == "number":
        return c.conform(item, INT)
    if kind in ("List", "Tuple"):
        contents = c.contents(item)
        items = item if contents is None else c.draft(list(contents))
        return c.operator(
            "aten::tensor", c.conform(items, types.list_of(INT)) if contents == [] else items
        )
    raise UnsupportedError(f"a script cannot index a tensor with {c.describe(item)}")


def _applied(c: Compiler, view: Any, dim: Any, item: Any) -> Any:
    if item is None:
        return c.operator("aten::unsqueeze", view, dim)
    if not isinstance(item, slice):
        return c.operator("aten::select", view, dim, item) if c.type_of(item) == INT else view
    if item.start is None and item.stop is None and item.step is None:
        return view
    step = 1 if item.step is None else item.step
    return c.operator("aten::slice", view, dim, item.start, item.stop, step)
