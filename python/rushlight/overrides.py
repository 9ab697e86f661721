"""__torch_function__: how tensor subclasses, tensor-like objects and modes intercept calls."""

from __future__ import annotations

import functools

from rushlight import _C
from rushlight._C import Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Self, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

has_torch_function_variadic = has_torch_function_unary = _C._has_torch_function_variadic


def has_torch_function(arguments: Iterable[Any]) -> bool:
    return has_torch_function_variadic(*arguments)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hands a call to the innermost mode, or to the arguments that override it."""
    return _C._handle_torch_function(public_api, tuple(relevant_args), args, kwargs)


def overridable(function: Function) -> Function:
    """Lets any argument, or a mode, intercept a function that is written in Python."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if has_torch_function_variadic(*args, *kwargs.values()):
            return handle_torch_function(checked, (*args, *kwargs.values()), *args, **kwargs)
        return function(*args, **kwargs)

    return checked  # type: ignore[return-value]


def is_tensor_like(inp: object) -> bool:
    return hasattr(type(inp), "__torch_function__")


def get_default_nowrap_functions() -> set[Any]:
    """The accessors whose results keep their own class."""
    return {vars(Tensor)[name].__get__ for name in ("_base", "grad", "_grad")}


_KEEP_THEIR_CLASS = get_default_nowrap_functions()


def _as_class(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, tuple | list):
        return type(result)([_as_class(item, cls) for item in result])
    return result


def keep_subclass(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Tensor's own __torch_function__, which gives results the class of the arguments."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    with _C.DisableTorchFunctionSubclass():
        result = func(*args, **(kwargs or {}))
        return result if func in _KEEP_THEIR_CLASS else _as_class(result, cls)


class TorchFunctionMode:
    """Inside a `with` block, its __torch_function__ sees every call."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: Iterable[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _C._push_on_torch_function_stack(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._pop_torch_function_stack()
