"""Tensors that a Module registers when they are assigned to it."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import rushlight
from rushlight import Tensor

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _Marked(type(Tensor)):  # type: ignore[misc]
    """Lets a tensor of another class count as an instance, by an attribute that marks it."""

    def __instancecheck__(cls, instance: object) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        mark = vars(cls).get("_mark")
        return bool(mark and isinstance(instance, Tensor) and getattr(instance, mark, False))


class Parameter(Tensor, metaclass=_Marked):
    """A learned tensor. It shares `data`'s memory, and operators on it give plain tensors."""

    _mark = "_is_param"
    __torch_function__ = rushlight._C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = rushlight.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a Tensor, got {type(data).__name__}")
        if type(data) in (Tensor, Parameter):
            return Tensor._make_subclass(cls, data, requires_grad)
        marked: Any = data.detach().requires_grad_(requires_grad)
        marked._is_param = True
        return marked

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if id(self) not in memo:
            memo[id(self)] = type(self)(self.detach().clone(), self.requires_grad)
        return memo[id(self)]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        from rushlight import _utils

        arguments: tuple[Any, ...] = self.data, self.requires_grad, OrderedDict()
        if state := vars(self):
            return _utils._rebuild_parameter_with_state, (*arguments, state)
        return _utils._rebuild_parameter, arguments

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor, metaclass=_Marked):
    """A tensor that is part of a module's state but is not learned."""

    _mark = "_is_buffer"
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        if data is None:
            data = rushlight.empty(0)
        marked: Any = data.detach().requires_grad_(data.requires_grad)
        marked.persistent, marked._is_buffer = persistent, True
        return marked


class UninitializedTensorMixin:
    """A placeholder whose shape a lazy module learns from its first input."""

    cls_to_become: type

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.data = rushlight.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def _missing_shape(self) -> Any:
        raise RuntimeError("a lazy module's tensor has no shape until the module's first call")

    shape: Any = property(_missing_shape)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), type(self)(self.requires_grad, self.device, self.dtype))

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return Tensor._make_subclass(
            cls, rushlight.empty(0, device=device, dtype=dtype), requires_grad
        )


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    cls_to_become = Tensor
    __torch_function__ = rushlight._C._disabled_torch_function_impl

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Any:
        return Tensor._make_subclass(
            cls, rushlight.empty(0, device=device, dtype=dtype), requires_grad
        )


def is_lazy(tensor: object) -> bool:
    return isinstance(tensor, UninitializedTensorMixin)
