"""__torch_function__: how tensor subclasses, tensor-like objects and modes intercept calls."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, GetSetDescriptorType

from rushlight import _C
from rushlight._C import Tensor
from rushlight._missing import missing_names as _missing_names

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
    return functools.update_wrapper(_C._Overridable(function), function)  # type: ignore[return-value]


def make_overridable(package: str) -> None:
    """Wraps the public Python functions of a package's modules, there and in the package."""
    public = vars(sys.modules[package])
    wrappers: dict[Any, Any] = {}
    for module in [module for module in sys.modules if module.startswith(f"{package}.")]:
        names = vars(sys.modules[module])
        for name in (*names.get("__all__", ()), *names.get("METHODS", ())):
            function = names[name]
            if not isinstance(function, FunctionType):
                continue
            if function not in wrappers:
                # Pickle finds a function by these, and some were made by a factory.
                function.__module__, function.__qualname__ = module, name
                wrappers[function] = overridable(function)
            names[name] = wrappers[function]
            if public.get(name) is function:
                public[name] = wrappers[function]


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Function], Function]:
    """Like `overridable`, but `dispatcher` picks the arguments that may intercept the call."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(checked, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return checked  # type: ignore[return-value]

    return decorate


_NAMESPACES = ("", ".functional", ".nn.functional", ".linalg", ".fft", ".special")


@functools.cache
def _catalogue() -> tuple[dict[Any, list[Any]], dict[Any, str]]:
    """What can be intercepted, by the namespace that holds it, and the name of each."""
    from importlib import import_module

    kinds = _C._Overridable, type(_C._VariableFunctions.add)
    functions: dict[Any, list[Any]] = {}
    names: dict[Any, str] = {}

    def add(home: Any, function: Any, name: str) -> None:
        functions.setdefault(home, []).append(function)
        if function not in names or name.endswith(f".{function.__name__}"):
            names[function] = name

    # A function in several namespaces is named after the first.
    for path in reversed(_NAMESPACES):
        module = import_module(f"rushlight{path}")
        for name, function in vars(module).items():
            if isinstance(function, kinds) and not name.startswith("_"):
                add(module, function, f"torch{path}.{name}")
    for name, member in vars(Tensor).items():
        if isinstance(member, GetSetDescriptorType) and name != "__dict__":
            add(member, member.__get__, f"torch.Tensor.{name}.__get__")
        elif isinstance(member, (_C._Overridable, type(Tensor.add), type(Tensor.__add__))):
            add(Tensor, member, f"torch.Tensor.{name}")
    return functions, names


def get_overridable_functions() -> dict[Any, list[Any]]:
    return _catalogue()[0]


def resolve_name(f: Any) -> str | None:
    """The public name of a function that __torch_function__ was given, such as "torch.add"."""
    from rushlight._ops import OperatorBase

    return str(f) if isinstance(f, OperatorBase) else _catalogue()[1].get(f)


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    return func.__name__ == "__get__" or func in get_overridable_functions()[Tensor]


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


class BaseTorchFunctionMode(TorchFunctionMode):
    """Runs each call unchanged."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


_get_current_function_mode = _C._get_torch_function_mode


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return [_C._get_function_stack_at(i) for i in range(_C._len_torch_function_stack())]


def enable_reentrant_dispatch() -> Any:
    """Inside a __torch_dispatch__, lets autograd record the inner tensors."""
    return _C._RestorePythonTLSSnapshot()


__getattr__ = _missing_names(__name__)
