"""An operator's signature as Python sees it, in `torch.ops.aten.add.Tensor._schema`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

_TYPE_NAMES = {"Scalar": "number", "SymInt": "int"}
_TYPE_NAMES |= dict.fromkeys(("ScalarType", "Layout", "MemoryFormat"), "int")
_ALIAS = re.compile(r"\((\w+)(!?)[^)]*\)")


@dataclass(frozen=True)
class AliasInfo:
    before_set: set[str]
    after_set: set[str]
    is_write: bool


def _python_type(text: str) -> str:
    if text.endswith("?"):
        return f"Optional[{_python_type(text[:-1])}]"
    if text.endswith("]"):
        return f"List[{_python_type(text.rpartition('[')[0])}]"
    return _TYPE_NAMES.get(text, text)


@dataclass(frozen=True)
class Argument:
    """An argument or a return."""

    name: str
    type_text: str
    kwarg_only: bool
    default_text: str
    default_value: Any

    @property
    def type(self) -> str:
        return _python_type(_ALIAS.sub("", self.type_text))

    @property
    def alias_info(self) -> AliasInfo | None:
        found = _ALIAS.search(self.type_text)
        return AliasInfo({found[1]}, {found[1]}, bool(found[2])) if found else None

    @property
    def is_write(self) -> bool:
        return "!" in self.type_text

    @property
    def is_out(self) -> bool:
        return self.is_write and self.kwarg_only

    def has_default_value(self) -> bool:
        return bool(self.default_text)

    def __str__(self) -> str:
        default = f"={self.default_text}" if self.default_text else ""
        return f"{self.type_text} {self.name}{default}".strip()


@dataclass(frozen=True, repr=False)
class FunctionSchema:
    name: str
    overload_name: str
    arguments: list[Argument]
    returns: list[Argument]

    @property
    def is_mutable(self) -> bool:
        return any(argument.is_write for argument in self.arguments)

    def __hash__(self) -> int:
        return hash((self.name, self.overload_name))

    def __repr__(self) -> str:
        arguments = [str(argument) for argument in self.arguments]
        positional = sum(not argument.kwarg_only for argument in self.arguments)
        if positional < len(arguments):
            arguments.insert(positional, "*")
        returns = ", ".join(map(str, self.returns))
        if len(self.returns) != 1:
            returns = f"({returns})"
        name = f"{self.name}.{self.overload_name}".rstrip(".")
        return f"{name}({', '.join(arguments)}) -> {returns}"
