"""torch.ops: every operator by its namespace, its name and its overload."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from rushlight import _C
from rushlight._schema import Argument, FunctionSchema

_call = _C._call_operators
# Overloads that take a number where ours, which stands for both, has a tensor.
_SCALAR_OVERLOADS = {
    "Tensor": "Scalar",
    "Tensor_mode": "Scalar_mode",
    "Tensor_Tensor": "Tensor_Scalar",
}


def _lookup(path: str) -> Any:
    found: Any = ops
    for name in path.split("."):
        found = getattr(found, name)
    return found


class OperatorBase:
    """There is one object for each name, so a copy is the object itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _lookup, (str(self),)

    def __deepcopy__(self, memo: object = None) -> OperatorBase:
        return self


class OpOverload(OperatorBase):
    """One schema, such as `torch.ops.aten.add.Tensor`."""

    def __init__(self, packet: OpOverloadPacket, handle: Any, schema: FunctionSchema) -> None:
        self.overloadpacket = self._overloadpacket = packet
        self._handles = (handle,)
        self._schema = schema
        self._overloadname = schema.overload_name or "default"
        self.namespace, _, self._opname = schema.name.partition("::")
        self.__name__ = f"{self._opname}.{self._overloadname}"
        self.__qualname__ = self._name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        self.__module__ = f"torch._ops.{self.namespace}"
        aliased = [argument for argument in schema.arguments if argument.alias_info]
        self.is_view = bool(aliased) and not schema.is_mutable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self, self._handles, *args, **kwargs)

    def name(self) -> str:
        return self._name

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.overloadpacket}', overload='{self._overloadname}')>"


class OpOverloadPacket(OperatorBase):
    """All the overloads of a name, such as `torch.ops.aten.add`. A call takes the first to fit."""

    def __init__(self, namespace: str, name: str) -> None:
        self._qualified_op_name = f"{namespace}::{name}"
        self.__name__ = name
        self.__module__ = f"torch._ops.{namespace}"
        self._overloads: dict[str, OpOverload] = {}
        self._by_handle: dict[Any, OpOverload] = {}
        self._handles: tuple[Any, ...] = ()

    def _name_overload(self, handle: Any, name: str, scalar: str | None = None) -> OpOverload:
        arguments = [Argument(*argument) for argument in handle.arguments]
        arguments = [replace(a, type_text="Scalar") if a.name == scalar else a for a in arguments]
        returns = [Argument(*result) for result in handle.returns]
        schema = FunctionSchema(self._qualified_op_name, name, arguments, returns)
        overload = OpOverload(self, handle, schema)
        self._overloads.setdefault(name or "default", overload)
        return overload

    def _add(self, handle: Any, name: str) -> OpOverload:
        if handle not in self._by_handle:
            self._by_handle[handle] = self._name_overload(handle, name)
            self._handles += (handle,)
        return self._by_handle[handle]

    def _remove(self, handle: Any) -> None:
        del self._overloads[self._by_handle.pop(handle)._overloadname]
        self._handles = tuple(self._by_handle)

    def _add_derived_forms(self, handles: list[Any]) -> None:
        for handle in handles:
            if out := handle.out_form:
                is_main = handle.overload == "Tensor" and "default" not in self._overloads
                overload = self._add(out, "out" if is_main else out.overload)
                vars(self)[out.overload] = overload
            scalar = _SCALAR_OVERLOADS.get(handle.overload)
            if scalar and handle.takes_numbers and scalar not in self._overloads:
                self._name_overload(handle, scalar, handle.arguments[1][0])

    def __getattr__(self, name: str) -> OpOverload:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._overloads:
            raise AttributeError(
                f"The underlying op of '{self}' has no overload name '{name}': "
                f"it has {self.overloads()}"
            )
        return self._overloads[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self, self._handles, *args, **kwargs)

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"


class _OpNamespace(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(f"torch.ops.{name}")
        self.name = name
        self._packets: dict[str, OpOverloadPacket] = {}

    def _packet(self, name: str) -> OpOverloadPacket:
        """It is empty if no operator has the name."""
        if name not in self._packets:
            packet = OpOverloadPacket(self.name, name)
            is_ours = self.name == "aten"
            handles = _C._operators_named(name if is_ours else packet._qualified_op_name)
            for handle in handles:
                packet._add(handle, handle.overload)
            if is_ours:
                packet._add_derived_forms(handles)
            self._packets.setdefault(name, packet)
        return self._packets[name]

    def __getattr__(self, name: str) -> OpOverloadPacket:
        packet = self._packet(name)
        if not packet._handles:
            from rushlight.library._loading import refused_extension_of

            message = f"'_OpNamespace' '{self.name}' object has no attribute '{name}'"
            if extension := refused_extension_of(self.name):
                message += f": {extension} is linked against libtorch, so Rushlight cannot load it"
            raise AttributeError(message)
        vars(self)[name] = packet
        return packet

    def __iter__(self) -> Iterator[str]:
        names = (name.partition("::") for name in _C._operator_names())
        return iter(sorted({name for space, _, name in names if space == self.name}))

    def __dir__(self) -> list[str]:
        return list(self)


class _Ops(ModuleType):
    def __init__(self) -> None:
        super().__init__("torch.ops")
        self.loaded_libraries: set[str] = set()

    def __getattr__(self, name: str) -> _OpNamespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _OpNamespace(name))

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Loads a shared library into the process, unless it was built for PyTorch."""
        from rushlight.library._loading import load

        path = os.path.realpath(path)
        if path not in self.loaded_libraries:
            load(path)
            self.loaded_libraries.add(path)


ops = _Ops()


def _home_of(handle: Any) -> tuple[_OpNamespace, OpOverloadPacket]:
    space, _, name = handle.name.rpartition("::")
    namespace = getattr(ops, space or "aten")
    return namespace, namespace._packet(name)


def overload_of(handle: Any) -> OpOverload:
    """The dispatch calls this for each operator that it shows to Python, in a table or not."""
    return _home_of(handle)[1]._add(handle, handle.overload)


def forget(handle: Any) -> None:
    namespace, packet = _home_of(handle)
    handle.unregister()
    packet._remove(handle)
    if not packet._handles:
        vars(namespace).pop(packet.__name__, None)
