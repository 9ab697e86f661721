"""The compiler's hints, under the private names that libraries still use."""

# ruff: noqa: F401
import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from rushlight import _C, compiler
from rushlight._dynamo import eval_frame, utils
from rushlight._dynamo._explain import explain
from rushlight._dynamo.eval_frame import OptimizedModule
from rushlight._missing import missing_names
from rushlight.compiler import (
    allow_in_graph,
    assume_constant_result,
    disable,
    is_compiling,
    list_backends,
    reset,
)


class _Settings(SimpleNamespace):
    @contextlib.contextmanager
    def patch(self, changes: Any = (), value: object = None, **named: object) -> Iterator[None]:
        """Changes settings in a block or a function: one by its name, a dict's, or named ones."""
        before = dict(vars(self))
        vars(self).update({changes: value} if isinstance(changes, str) else changes, **named)
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)


# Scripts tune these on any machine; the recorder has no use for them.
config = _Settings(
    cache_size_limit=8, recompile_limit=8, capture_scalar_outputs=False, suppress_errors=False
)


def optimize(backend: object = "inductor", **options: Any) -> Any:
    return compiler.compile(backend=backend, **options)


def mark_dynamic(*args: object, **kwargs: object) -> None:
    """A hint to the compiler, which does not change any result."""


def graph_break(msg: str = "") -> None:
    _C._finish_deferred(f"graph_break() was called: {msg}" if msg else "graph_break() was called")


mark_static = mark_static_address = maybe_mark_dynamic = mark_dynamic

__getattr__ = missing_names(__name__)
