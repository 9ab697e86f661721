"""The compiler's hints, under the private names that libraries still use."""

# ruff: noqa: F401
from types import SimpleNamespace

from rushlight import _C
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

# Scripts tune these on any machine; the recorder has no use for them.
config = SimpleNamespace(
    cache_size_limit=8, recompile_limit=8, capture_scalar_outputs=False, suppress_errors=False
)


def mark_dynamic(*args: object, **kwargs: object) -> None:
    """A hint to the compiler, which does not change any result."""


def graph_break(msg: str = "") -> None:
    _C._finish_deferred(f"graph_break() was called: {msg}" if msg else "graph_break() was called")


mark_static = mark_static_address = maybe_mark_dynamic = mark_dynamic

__getattr__ = missing_names(__name__)
