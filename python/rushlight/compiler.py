"""`compile`, and the hints that libraries give to a compiler.

A compiled function still runs its Python on every call. Meanwhile chains of pointwise operators and
row reductions on large tensors are recorded, and run fused when their values are needed.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

import rushlight
from rushlight import _C
from rushlight._missing import missing_names as _missing_names

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_RECORDING_BACKENDS = ("inductor", "openxla", "cudagraphs")
_EAGER_BACKENDS = ("eager", "aot_eager", "aot_eager_decomp_partition")
_STANCES = (
    "default",
    "force_eager",
    "eager_on_recompile",
    "fail_on_recompile",
    "eager_then_compile",
    "aot_eager_then_compile",
)
_NEVER = 2**63 - 1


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
    """The function or module, with the same results, and quicker where operators can be fused.

    Sizes are never compiled in, and the end of a graph costs next to nothing, so `dynamic`,
    `fullgraph`, `mode` and `options` have nothing to govern.
    """
    if mode is not None and options is not None:
        raise RuntimeError("compile: give either mode or options, not both")
    if mode is not None and mode not in _MODES and backend == "inductor":
        raise RuntimeError(f"compile: there is no mode {mode!r}; the modes are {_MODES}")
    if callable(backend):
        raise NotImplementedError(
            "torch.compile with a custom backend is not implemented in Rushlight; leave it out"
        )
    if backend not in (None, *list_backends()):
        raise RuntimeError(
            f"compile: there is no backend {backend!r}; choose from {list_backends()}"
        )
    if model is None:
        return functools.partial(compile, backend=backend, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or module, got {type(model).__name__}")
    if disable or "1" in map(os.environ.get, ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")):
        return model
    records = backend not in _EAGER_BACKENDS
    if isinstance(model, rushlight.nn.Module):
        return rushlight._dynamo.OptimizedModule(model, records)
    if not records or isinstance(model, type):
        return model
    return functools.update_wrapper(_C.CompiledFunction(model), model)


def _reduce(compiled: Any) -> Any:
    """A decorated function pickles by its name, as the plain one would."""
    found: Any = sys.modules.get(getattr(compiled, "__module__", ""))
    for part in getattr(compiled, "__qualname__", "?").split("."):
        found = getattr(found, part, None)
    if found is compiled:
        return compiled.__qualname__
    return type(compiled), (compiled._torchdynamo_orig_callable, compiled._method), vars(compiled)


def list_backends(exclude_tags: object = ()) -> list[str]:
    return sorted(_RECORDING_BACKENDS + _EAGER_BACKENDS)


def is_compiling() -> bool:
    """Always False: values can be read at any time, so libraries should keep their checks."""
    return False


def allow_in_graph(fn: Any) -> Any:
    return fn


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return allow_in_graph if fn is None else fn


def nested_compile_region(fn: Any = None, **options: object) -> Any:
    return disable(fn)


def reset() -> None:
    """A plan is found by what was recorded, so none can be stale and none needs forgetting."""


class set_stance(ContextDecorator):
    """With "force_eager", nothing is recorded: from now on, or inside a block or a function."""

    _suspended_threshold: int | None = None

    def __init__(self, stance: str = "default", **options: object) -> None:
        if stance not in _STANCES:
            raise RuntimeError(f"there is no stance {stance!r}; the stances are {_STANCES}")
        self._is_eager = stance == "force_eager"
        self._was_eager = self._force_eager(self._is_eager)

    @classmethod
    def _force_eager(cls, is_eager: bool) -> bool:
        suspended = cls._suspended_threshold
        if is_eager and suspended is None:
            cls._suspended_threshold = _C._set_least_deferred(_NEVER)
        elif not is_eager and suspended is not None:
            _C._set_least_deferred(suspended)
            cls._suspended_threshold = None
        return suspended is not None

    def __call__(self, function: Any) -> Any:
        self._force_eager(self._was_eager)
        return super().__call__(function)

    def _recreate_cm(self) -> set_stance:
        return set_stance("force_eager" if self._is_eager else "default")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._force_eager(self._was_eager)


is_dynamo_compiling = is_exporting = is_compiling
assume_constant_result = allow_in_graph
cudagraph_mark_step_begin = reset

__getattr__ = _missing_names(__name__)
