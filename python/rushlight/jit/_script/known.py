"""Has Python compute, while compiling, what depends on known terms alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, KeysView, ValuesView
from typing import Any

from rushlight import Tensor
from rushlight.jit._script import declarations
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Draft, Record, Term, plain_number


def lift(thing: Any) -> Any:
    """The term for one of Python's objects."""
    if isinstance(thing, Record):
        return thing
    if not isinstance(thing, tuple):
        return plain_number(thing)
    items = tuple(map(lift, thing))
    is_named = hasattr(thing, "_fields")
    return Record.of(declarations.record_type(type(thing)), items) if is_named else items


def is_known(c: Compiler, term: Any) -> bool:
    """A tensor never is: it may change, and what is computed from it belongs in the graph."""
    if (contents := c.contents(term)) is not None:
        parts = contents.items() if isinstance(contents, dict) else contents
        return all(is_known(c, part) for part in parts)
    if isinstance(term, slice):
        return is_known(c, (term.start, term.stop, term.step))
    return not isinstance(term, Term | Tensor)


def can_fold(c: Compiler, terms: Iterable[Any]) -> bool:
    return c.is_trusted and all(is_known(c, term) for term in terms)


def python_value(term: Any) -> Any:
    """Of a term that is known."""
    if isinstance(term, Draft):
        if isinstance(term.contents, dict):
            return {key: python_value(item) for key, item in term.contents.items()}
        return [*map(python_value, term.contents)]
    return tuple(map(python_value, term)) if type(term) is tuple else term


def attempt(c: Compiler, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An error of the values is the program's to raise, if it ever gets here."""
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, LookupError, ValueError) as error:
        c.throw(str(error), type(error))
    except (AttributeError, RuntimeError, TypeError) as error:
        raise ScriptError(str(error)) from None


def fold(c: Compiler, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    keywords = {name: python_value(term) for name, term in kwargs.items()}
    return _fresh(c, attempt(c, function, *map(python_value, args), **keywords))


def _fresh(c: Compiler, result: Any) -> Any:
    if type(result) is list:
        return c.draft([_fresh(c, item) for item in result])
    if type(result) is dict:
        return c.draft({key: _fresh(c, item) for key, item in result.items()})
    return lift(tuple(result) if isinstance(result, Iterator | KeysView | ValuesView) else result)
