"""`compile`, and the hints that libraries give to a compiler. The code runs eagerly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import rushlight


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: object = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    **tuning: object,
) -> Any:
    if mode is not None and options is not None:
        raise RuntimeError("compile: give either mode or options, not both")
    if callable(backend):
        raise NotImplementedError(
            "torch.compile with a custom backend is not implemented in Rushlight; leave it out"
        )
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or module, got {type(model).__name__}")
    if isinstance(model, rushlight.nn.Module) and not disable:
        return rushlight._dynamo.OptimizedModule(model)
    return model


def is_compiling() -> bool:
    return False


def allow_in_graph(fn: Any) -> Any:
    return fn


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return allow_in_graph if fn is None else fn


def nested_compile_region(fn: Any = None, **options: object) -> Any:
    return disable(fn)


def reset() -> None:
    """Forgets compiled code, of which there is none."""


def set_stance(stance: str = "default", **options: object) -> AbstractContextManager[None]:
    return nullcontext()


is_dynamo_compiling = is_exporting = is_compiling
assume_constant_result = allow_in_graph
cudagraph_mark_step_begin = reset
