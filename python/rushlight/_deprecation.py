"""The older spellings of functions, which still work but warn."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any


def older_spelling(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that has since gained the underscore which marks a change in place."""
    name = function.__name__.removesuffix("_")

    def call(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"{name} is deprecated: call {name}_", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    call.__module__, call.__name__, call.__qualname__ = function.__module__, name, name
    return call
