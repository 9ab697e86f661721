"""Strings made at run time: f-strings, `format` and `%`."""

from __future__ import annotations

import ast
import re
import string
from collections.abc import Iterable
from typing import Any

from rushlight.jit._script import control, expressions, iteration, known
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError
from rushlight.jit._script.terms import Choice, Dynamic
from rushlight.jit._script.types import STR

_PERCENT = re.compile(r"%([-+0 ]?[\d.]*)([a-zA-Z%])")


def to_text(c: Compiler, term: Any = "") -> Any:
    return _field(c, term, None, "")


def _field(c: Compiler, term: Any, conversion: str | None, spec: Any) -> Any:
    if isinstance(term, Choice):
        return control.for_each_option(c, term, lambda x: _field(c, x, conversion, spec))
    if isinstance(term, iteration.Walk):
        term = iteration.to_list(c, term)
    if known.can_fold(c, (term, spec)):
        converter = {"r": repr, "a": ascii, "s": str}.get(conversion or "")
        return known.fold(c, format, known.fold(c, converter, term) if converter else term, spec)
    if conversion in ("r", "a"):
        term = c.operator("prim::repr", term)
    if isinstance(spec, Dynamic) or spec:
        return c.operator("prim::format_value", term, spec)
    return term if c.type_of(term) == STR else c.operator("aten::str", term)


def _joined(c: Compiler, pieces: Iterable[Any]) -> Any:
    merged: list[Any] = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        elif isinstance(piece, Dynamic) or piece:
            merged.append(piece)
    return c.operator("aten::join", "", merged) if len(merged) > 1 else merged[0] if merged else ""


def f_string(c: Compiler, node: ast.JoinedStr) -> Any:
    def piece(part: Any) -> Any:
        if isinstance(part, ast.Constant):
            return part.value
        term = expressions.evaluate(c, part.value)
        spec = f_string(c, part.format_spec) if part.format_spec else ""
        return _field(c, term, chr(part.conversion) if part.conversion > 0 else None, spec)

    return _joined(c, [*map(piece, node.values)])


def format_method(c: Compiler, pattern: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(pattern, str):
        return c.operator("aten::format", pattern, *args)
    pieces, following = [], iter(range(len(args) + 1))
    fields = known.attempt(c, list, string.Formatter().parse(pattern))
    for literal, name, spec, conversion in fields:
        pieces.append(literal)
        if name is None:
            continue
        key = next(following) if not name else int(name) if name.isdigit() else name
        if key not in kwargs and key not in range(len(args)):
            raise ScriptError(f"format: there is no argument for the field {{{name}}}")
        pieces.append(_field(c, kwargs[key] if key in kwargs else args[key], conversion, spec))
    return _joined(c, pieces)


def percent_format(c: Compiler, pattern: Any, values: Any) -> Any:
    if not isinstance(pattern, str):
        raise UnsupportedError("the pattern before % must be a constant")
    remaining = list(values) if isinstance(values, tuple) else [values]
    literals = _PERCENT.split(pattern)
    if len(remaining) != sum(code != "%" for code in literals[2::3]):
        raise ScriptError(f"the pattern {pattern!r} does not take {len(remaining)} values")
    pieces = [literals[0]]
    for flags, code, after in zip(literals[1::3], literals[2::3], literals[3::3], strict=True):
        if code == "%":
            pieces += "%", after
            continue
        term, flags = remaining.pop(0), flags.replace("-", "<")
        if code in "sr":
            spec = flags if flags[:1] in ("", "<") else f">{flags}"
            pieces += _field(c, _field(c, term, code, ""), None, spec), after
        elif code in "di":
            pieces += _field(c, c.operator("aten::Int", term), None, flags), after
        else:
            pieces += _field(c, term, None, flags + code), after
    return _joined(c, pieces)
