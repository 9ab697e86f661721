"""The text and syntax of the functions being compiled, and errors that point into it."""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, Literal

FunctionSyntax = ast.FunctionDef | ast.Lambda
# Who wrote the code. Rushlight's own is specialised more freely, and none of a file's is trusted.
Author = Literal["user", "library", "file"]

MAX_DEPTH = 100


class ScriptError(RuntimeError):
    """Code that cannot be compiled. It gains a location for each call that it leaves."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self._locations: list[str] = []
        self._last_function: object = None

    def locate(self, source: Source, node: Any, function: object = None) -> ScriptError:
        """Only the innermost place in one function is kept."""
        if function is None or function is not self._last_function:
            self._last_function = function
            self._locations.append(source.excerpt(node))
        return self

    def locate_if_nowhere(self, source: Source, node: Any) -> ScriptError:
        return self if self._locations else self.locate(source, node)

    def __str__(self) -> str:
        shown = self._locations
        if len(shown) > 12:
            shown = [*shown[:8], "  ...", *shown[-3:]]
        return "\n".join([self.cause + ":" * bool(shown), "\ncalled from\n".join(shown)]).rstrip()

    def copy(self) -> ScriptError:
        copied = type(self)(self.cause)
        copied._locations = self._locations.copy()
        return copied


class UnsupportedError(ScriptError, NotImplementedError):
    """Valid Python, or an operator, that scripts do not have."""


class Steps:
    """Bounds the compiler's work on an archive, where each line could double a list or a type."""

    FREE, PER_BYTE = 100_000, 100

    def __init__(self) -> None:
        self._left = self.FREE

    def earn(self, size: int) -> None:
        self._left += size * self.PER_BYTE

    def take(self, count: int) -> None:
        self._left -= count
        if self._left < 0:  # No ScriptError, after which the compiler might try another way.
            raise RuntimeError(
                f"compiling the archive takes more than {self.FREE} steps, and {self.PER_BYTE} "
                "more for each byte of its text and constants"
            )


class Source:
    def __init__(self, name: str, text: str, steps: Steps | None = None) -> None:
        self.name, self.steps = name, steps
        self.lines = re.split(r"\r\n|\r|\n", text)

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def excerpt(self, node: Any) -> str:
        """The file, the line, and a caret under the node."""
        line = self.line(node.lineno).encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(line)
        before, through = (
            len(line[:offset].decode(errors="ignore").lstrip().expandtabs(4))
            for offset in (node.col_offset, end)
        )
        text = line.decode().strip().expandtabs(4)
        marks = " " * before + "^" + "~" * (through - before - 1)
        start = max(before - 100, 0)
        shown = (f"    {row[start : start + 200]}" for row in (text, marks))
        return "\n".join([f'  File "{self.name}", line {node.lineno}', *shown])

    def parse(self) -> ast.Module:
        text = "\n".join(self.lines)
        try:
            try:
                return ast.parse(text, self.name, type_comments=True)
            except SyntaxError:  # Perhaps only a comment that begins like a type comment.
                return ast.parse(text, self.name)
        except SyntaxError as error:
            line = error.lineno or 1
            column = len(self.line(line)[: max((error.offset or 1) - 1, 0)].encode())
            at = ast.Pass(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
            raise ScriptError(error.msg).locate(self, at) from None
        except (MemoryError, RecursionError):
            raise ScriptError(f"{self.name} nests too deeply to be parsed") from None
        except ValueError as error:
            raise ScriptError(f"{self.name} is not source text: {error}") from None


@dataclass(eq=False)
class Definition:
    """A function's syntax, with what its names mean outside it."""

    source: Source
    syntax: FunctionSyntax
    # Raises KeyError for a name that means nothing.
    lookup: Callable[[str], Any]
    author: Author
    # These two hold what Python has evaluated already. Without defaults, the syntax gives them.
    defaults: dict[str, Any] | None = None
    annotations: dict[str, Any] = field(default_factory=dict)
    # The class whose method it is, for `super()`.
    owner: type | None = None

    @property
    def name(self) -> str:
        return getattr(self.syntax, "name", "lambda")

    @property
    def positional(self) -> list[ast.arg]:
        return self.syntax.args.posonlyargs + self.syntax.args.args

    @property
    def parameters(self) -> list[ast.arg]:
        return self.positional + self.syntax.args.kwonlyargs

    def default_syntax(self) -> dict[str, ast.expr]:
        arguments = self.syntax.args
        pairs = [
            *zip(reversed(self.positional), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        return {parameter.arg: default for parameter, default in pairs if default is not None}


def is_library(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "rushlight"


@functools.lru_cache(maxsize=64)
def _functions_of(file: str, text: str) -> tuple[Source, dict[int, list[FunctionSyntax]]]:
    """By the first line, as a code object counts it."""
    source = Source(file, text)
    found: dict[int, list[FunctionSyntax]] = {}
    # Only the few files with lambdas need their expressions searched.
    skipped = () if "lambda" in text else ast.expr
    pending: list[ast.AST] = [source.parse()]
    while pending:
        node = pending.pop()
        if isinstance(node, FunctionSyntax):
            first = [*getattr(node, "decorator_list", ()), node][0]
            found.setdefault(first.lineno, []).append(node)
        pending += (part for part in ast.iter_child_nodes(node) if not isinstance(part, skipped))
    return source, found


def _is_syntax_of(code: CodeType, syntax: FunctionSyntax) -> bool:
    if isinstance(syntax, ast.FunctionDef):
        return syntax.name == code.co_name
    body = syntax.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: Any = [span for span in code.co_positions() if span[3]]
    return code.co_name == "<lambda>" and any(
        start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in spans
    )


_SYNTAX: dict[tuple[str, CodeType], tuple[Source, FunctionSyntax]] = {}


def _syntax_of(function: FunctionType) -> tuple[Source, FunctionSyntax]:
    code = function.__code__
    key = code.co_filename, code
    if key not in _SYNTAX:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        source, found = _functions_of(code.co_filename, text)
        fitting = [node for node in found.get(code.co_firstlineno, ()) if _is_syntax_of(code, node)]
        if not fitting:
            raise ScriptError(
                f"cannot find the source of {function.__qualname__} in {code.co_filename}: "
                "a script is compiled from a plain `def` in a file"
            )
        _SYNTAX[key] = source, fitting[-1]
    return _SYNTAX[key]


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))

    def lookup(name: str) -> Any:
        if name in cells:
            try:
                return cells[name].cell_contents
            except ValueError:
                raise KeyError(name) from None
        return (function.__globals__ if name in function.__globals__ else vars(builtins))[name]

    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    is_ours = function.__globals__.get("__name__", "").partition(".")[0] == "rushlight"
    return Definition(
        *_syntax_of(function),
        lookup,
        "library" if is_ours else "user",
        defaults | (function.__kwdefaults__ or {}),
        function.__annotations__,
        cells["__class__"].cell_contents if "__class__" in cells else None,
    )
