"""TorchScript's decorators and questions. Scripted and traced code runs eagerly, as written."""

# ruff: noqa: F401
from typing import Any, Final

from rushlight._missing import missing_names
from rushlight.jit import annotations


class TracerWarning(Warning):
    """Libraries name it in their warning filters."""


def script(
    obj: Any, optimize: object = None, _frames_up: int = 0, _rcb: Any = None, **examples: object
) -> Any:
    return obj


def trace(func: Any, example_inputs: object = None, *args: object, **options: object) -> Any:
    if not callable(func):
        raise TypeError(f"trace: expected a function or module, got {type(func).__name__}")
    return func


def is_scripting() -> bool:
    return False


def unused(fn: Any) -> Any:
    return fn


def ignore(drop: Any = False, **options: object) -> Any:
    """A decorator, with or without arguments."""
    return unused if type(drop) is bool else drop


def annotate(the_type: object, the_value: Any) -> Any:
    return the_value


trace_module = trace
is_tracing = is_scripting
export = interface = script_if_tracing = _script_if_tracing = _overload_method = unused

__getattr__ = missing_names(__name__)
