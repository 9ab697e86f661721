"""How a Module holds its parameters, buffers and children."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from rushlight import Tensor
from rushlight.nn.modules._hooks import CALL_TABLES, HOOKS_EXIST, CallHooks
from rushlight.nn.parameter import Buffer, Parameter
from rushlight.utils.hooks import RemovableHandle, add_hook

TABLES = ("_parameters", "_buffers", "_modules")
REGISTRATION_HOOKS: dict[str, OrderedDict[int, Callable[..., Any]]] = {
    table: OrderedDict() for table in TABLES
}
_ABSENT = object()


class MirroredTable(dict[str, Any]):
    """A table of members that copies each change into its module's `__dict__`.

    `self.weight` is then an ordinary attribute, twenty times quicker than a failed lookup followed
    by `__getattr__`, while code that edits `_parameters` directly still works.
    """

    __slots__ = ("owner",)

    def __init__(self, module: object) -> None:
        self.owner = weakref.ref(module)  # A cycle would keep a model's memory until a collection.

    def __setitem__(self, name: str, value: Any) -> None:
        module = self.owner()
        if module is not None and not hasattr(type(module), name):
            attributes, previous = vars(module), self.get(name, _ABSENT)
            if attributes.get(name, previous) is previous:
                attributes[name] = value
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        previous, module = super().pop(name), self.owner()
        if module is not None and vars(module).get(name, _ABSENT) is previous:
            del vars(module)[name]

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self) -> tuple[str, Any]:
        if not self:
            return super().popitem()
        name = next(reversed(self))
        return name, self.pop(name)

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def __ior__(self, other: Any) -> MirroredTable:  # type: ignore[override,misc]
        self.update(other)
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())


def mirrored_names(attributes: dict[str, Any]) -> Iterator[str]:
    for table in TABLES:
        for name, value in attributes.get(table, {}).items():
            if attributes.get(name, _ABSENT) is value:
                yield name


def _describe(value: object) -> str:
    return f"a {type(value).__name__}"


class Members:
    """The attribute protocol of Module."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def _store(self, table: str, name: str, value: Any) -> None:
        # A module made by copying another's `__dict__` holds mirrors that no table keeps fresh.
        vars(self).pop(name, None)
        vars(self)[table][name] = value

    def _register(self, table: str, name: str, value: Any, kind: type, check_name: bool) -> None:
        what = table[1:-1]
        if table not in vars(self):
            raise AttributeError(f"cannot assign {what} {name!r} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"a {what}'s name must be a string, got {_describe(name)}")
        if check_name and (not name or "." in name):
            raise KeyError(f"a {what}'s name can be neither empty nor dotted, got {name!r}")
        if check_name and name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"cannot assign {_describe(value)} as {what} {name!r}")
        for hook in REGISTRATION_HOOKS[table].values():
            if (replacement := hook(self, name, value)) is not None:
                value = replacement
        self._store(table, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if isinstance(param, Parameter) and param.grad_fn is not None:
            raise ValueError(f"cannot assign a tensor that is not a leaf as parameter {name!r}")
        self._register("_parameters", name, param, Parameter, True)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor, Tensor, True)
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Any) -> None:
        self._register("_modules", name, module, Members, True)

    def register_module(self, name: str, module: Any) -> None:
        self.add_module(name, module)

    def _forget(self, name: str, keep: str = "") -> None:
        attributes = vars(self)
        for table in TABLES:
            if table != keep:
                attributes.get(table, {}).pop(name, None)
        attributes.get("_non_persistent_buffers_set", set()).discard(name)
        attributes.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        attributes = vars(self)
        for table in TABLES:
            if name in attributes.get(table, ()):
                return attributes[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter):
            self._forget(name, keep="_parameters")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members) or name in attributes.get("_modules", ()):
            if isinstance(value, Members):
                self._forget(name, keep="_modules")
            self._register("_modules", name, value, Members, False)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            if name in TABLES and attributes.get(name, value) is not value:
                self._disown(attributes[name])
            elif name in CALL_TABLES and not isinstance(value, CallHooks):
                HOOKS_EXIST[:] = [True]  # Nothing watches this table.
            object.__setattr__(self, name, value)

    def _disown(self, table: dict[str, Any]) -> None:
        for name in table:
            vars(self).pop(name, None)
        if isinstance(table, MirroredTable) and table.owner() is self:
            table.owner = lambda: None  # type: ignore[assignment]

    def __delattr__(self, name: str) -> None:
        if any(name in vars(self).get(table, ()) for table in TABLES):
            self._forget(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = set(super().__dir__()).union(*(vars(self)[table] for table in TABLES))
        return sorted(name for name in names if not name[:1].isdigit())


def register_module_parameter_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(REGISTRATION_HOOKS["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(REGISTRATION_HOOKS["_buffers"], hook)


def register_module_module_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(REGISTRATION_HOOKS["_modules"], hook)
