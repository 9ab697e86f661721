"""Functions that libraries look for in `torch._C`, answered for an eager library on a CPU."""

import importlib

from rushlight import _C
from rushlight._missing import missing_name


def _log_api_usage_once(event: str) -> None:
    """A hook for usage statistics, which Rushlight does not collect."""


def _get_tracing_state() -> object:
    """None unless a trace is being recorded."""
    if not _C._graph.is_tracing():
        return None
    return importlib.import_module("rushlight.jit._recording").current()


def _get_accelerator() -> _C.device:
    return _C.device("cpu")


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def _shape_as_tensor(input: _C.Tensor) -> _C.Tensor:
    return _C._tensor_from(input.shape, _C.int64, "cpu", True)


def _parse_to(
    *args: object, non_blocking: bool = False, memory_format: object = None, **kwargs: object
) -> tuple[_C.device | None, _C.dtype | None, bool, object]:
    """The device, dtype, non_blocking and memory format that a call to `to` asks for."""
    device = dtype = None
    for given in *args, *kwargs.values():
        if isinstance(given, _C.Tensor):
            device, dtype = given.device, given.dtype
        elif isinstance(given, _C.dtype):
            dtype = given
        elif isinstance(given, bool):
            non_blocking = given
        elif isinstance(given, _C.device | str | int):
            device = _C.device(given)
        elif given is not None:
            raise TypeError(f"to: expected a device, dtype or tensor, got {type(given).__name__}")
    return device, dtype, non_blocking, memory_format


def _look_up(name: str) -> object:
    from rushlight._private_names import HOMES

    if name in HOMES:
        return getattr(importlib.import_module(f"rushlight.{HOMES[name]}"), name)
    return missing_name("rushlight._C", name)


for _query in (
    _log_api_usage_once,
    _get_tracing_state,
    _get_accelerator,
    _get_privateuse1_backend_name,
):
    setattr(_C, _query.__name__, _query)
vars(_C._nn)["_parse_to"] = _parse_to
vars(_C)["__getattr__"] = _look_up
