"""Makes each name in _missing_list.py raise NotImplementedError when it is used.

A stand-in can be imported, subclassed and used in `isinstance`, and raises when it is called. An
absent name raises when it is looked up, with an error that is an AttributeError too, so that
`hasattr` still tells the truth.

A module of stand-ins that has no file is made on demand. Any other listed module ends with
`__getattr__ = missing_names(__name__)`.
"""

from __future__ import annotations

import importlib
import sys
from abc import ABCMeta
from importlib.machinery import ModuleSpec

from rushlight._missing_list import ABSENT, DTYPES, METHODS, OTHER_DTYPE, STAND_INS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, NoReturn

_MODULES = {module for group in STAND_INS.values() for module in group}


def _advice(table: dict[str, dict[str, str]], path: str) -> str:
    """Empty unless the table has the name. One that spells it out comes before a pattern."""
    module, _, name = path.rpartition(".")
    by_pattern = ""
    for advice, group in table.items():
        for listed in group.get(module, "").split():
            if listed in (name, f"{name}.*"):
                return advice
            if listed.endswith("*") and name.startswith(listed[:-1]) and not name.startswith("_"):
                by_pattern = advice
    return by_pattern


def alternative_to(name: str) -> str:
    """The advice for a name such as "torch.fx.Graph"; empty if it is not in the list."""
    path = name.removeprefix("torch.")
    if path in DTYPES:
        return OTHER_DTYPE
    return _advice(STAND_INS, path) or _advice(METHODS, path) or _advice(ABSENT, path)


def _complaint(path: str, advice: str) -> str:
    name = f"torch_{path}" if f"{path}.".startswith("xla.") else f"torch.{path}"
    return f"{name} is not implemented in Rushlight; {advice}"


def _refuse(name: str, advice: str) -> NoReturn:
    raise NotImplementedError(_complaint(name.removeprefix("torch."), advice))


class AbsentNameError(AttributeError, NotImplementedError):
    """For one of PyTorch's names that Rushlight lacks."""


class AbsentModuleError(ModuleNotFoundError, NotImplementedError):
    """For one of PyTorch's modules that Rushlight lacks."""


class _MissingName(ABCMeta):
    _lacks: tuple[str, str]

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        _refuse(*cls._lacks)

    def __getattr__(cls, name: str) -> Any:
        """Members such as ReduceOp.SUM appear in default arguments."""
        if name.startswith("_") or "_lacks" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        setattr(cls, name, _stand_in(f"{cls._lacks[0]}.{name}", cls._lacks[1]))
        return vars(cls)[name]

    def __getitem__(cls, parameters: object) -> Any:
        return cls


def _stand_in(name: str, advice: str) -> _MissingName:
    module, _, last = name.rpartition(".")
    return _MissingName(last, (), {"_lacks": (name, advice), "__module__": module})


class MissingDType:
    """A key for libraries' tables of dtypes. No tensor has it, and operators refuse it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.itemsize = DTYPES[name]
        self.is_floating_point = name.startswith("float")
        self.is_complex = name.startswith("complex")
        self.is_signed = "uint" not in name and name != "float8_e8m0fnu"

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return missing_name, ("rushlight", self._name)

    def refuse(self) -> NoReturn:
        _refuse(repr(self), alternative_to(repr(self)))


class _MissingMethod:
    def __init__(self, name: str, advice: str) -> None:
        self._lacks = name, advice

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse(*self._lacks)


def add_missing_methods(cls: type, path: str) -> None:
    for advice, group in METHODS.items():
        for name in group.get(path, "").split():
            setattr(cls, name, _MissingMethod(f"{path}.{name}", advice))


def is_missing(value: object) -> bool:
    return isinstance(value, _MissingName | _MissingMethod | MissingDType)


def missing_name(module: str, name: str) -> Any:
    """The stand-in or listed submodule `name` of one of Rushlight's modules."""
    members = vars(sys.modules[module])
    path = f"{module}.{name}".removeprefix("rushlight.")
    if path in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    if path in DTYPES:
        return members.setdefault(name, MissingDType(name))
    if advice := _advice(STAND_INS, path):
        return members.setdefault(name, _stand_in(f"torch.{path}", advice))
    if advice := _advice(ABSENT, path):
        raise AbsentNameError(_complaint(path, advice))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def missing_names(module: str, submodules: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__`, which also loads those submodules on first use."""

    def look_up(name: str) -> Any:
        if name in submodules.split():
            return importlib.import_module(f"{module}.{name}")
        return missing_name(module, name)

    return look_up


def add_stand_ins(module: str) -> None:
    """For a module whose look-ups are too frequent to be slowed by a `__getattr__`."""
    for group in STAND_INS.values():
        for name in group.get(module.removeprefix("rushlight."), "").split():
            missing_name(module, name)


def _is_absent_module(path: str) -> bool:
    parent, _, name = path.rpartition(".")
    return any(f"{name}.*" in group.get(parent, "").split() for group in ABSENT.values())


class _Finder:
    """Comes last among the import system's finders, so a module with a file always wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "rushlight" or not (rest in _MODULES or _is_absent_module(rest)):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        if (path := spec.name.removeprefix("rushlight.")) not in _MODULES:
            raise AbsentModuleError(_complaint(path, _advice(ABSENT, path)), name=spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = missing_names(module.__name__)


sys.meta_path.append(_Finder())
