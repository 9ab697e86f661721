"""Functions that libraries look for in `torch._C`, answered for an eager library on a CPU."""

from rushlight import _C
from rushlight._missing import missing_name


def _log_api_usage_once(event: str) -> None:
    """A hook for usage statistics, which Rushlight does not collect."""


def _get_tracing_state() -> None:
    return None


def _get_accelerator() -> _C.device:
    return _C.device("cpu")


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def _look_up(name: str) -> object:
    if name in ("DispatchKey", "DispatchKeySet"):
        from rushlight import _dispatch_keys

        return getattr(_dispatch_keys, name)
    return missing_name("rushlight._C", name)


for _query in (
    _log_api_usage_once,
    _get_tracing_state,
    _get_accelerator,
    _get_privateuse1_backend_name,
):
    setattr(_C, _query.__name__, _query)
vars(_C)["__getattr__"] = _look_up
