"""The decorator that libraries put on their export rules at import."""

from collections.abc import Callable
from typing import Any


def parse_args(*kinds: str) -> Callable[[Any], Any]:
    """Tells the exporter how to pass a rule's arguments. Nothing else calls a rule."""
    return lambda rule: rule
