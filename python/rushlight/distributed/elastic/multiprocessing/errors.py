"""How a launcher learns why a rank failed."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

__all__ = ["ChildFailedError", "record"]


class ChildFailedError(Exception):
    """A job failed, and had no restarts left."""


def record(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Puts the function's exception into the launcher's report."""

    @functools.wraps(fn)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        try:
            return fn(*args, **kwargs)
        except Exception as error:
            if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
                with open(path, "w") as file:
                    file.write(f"{type(error).__name__}: {error}")
            raise

    return recorded
