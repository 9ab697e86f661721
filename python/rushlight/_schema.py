"""An operator's signature as Python sees it, in `torch.ops.aten.add.Tensor._schema`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from rushlight._C import JitType

_ALIAS = re.compile(r"\((\w+)(!?)[^)]*\)")


@dataclass(frozen=True, slots=True)
class AliasInfo:
    before_set: set[str]
    after_set: set[str]
    is_write: bool


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument or a return."""

    name: str
    type_text: str
    kwarg_only: bool
    default_text: str
    default_value: Any

    @property
    def type(self) -> JitType:
        return JitType.of_argument(self.type_text)

    @property
    def N(self) -> int | None:
        """The N of int[N], which lets one number stand for N of them."""
        found = re.search(r"\[(\d+)\]", self.type_text)
        return int(found[1]) if found else None

    def _accepts_all_of(self, old: Argument) -> bool:
        return (
            (self.name, self.N, self.alias_info) == (old.name, old.N, old.alias_info)
            and old.type.isSubtypeOf(self.type)
            and (old.kwarg_only or not self.kwarg_only)
            and old.default_text in ("", self.default_text)
        )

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


@dataclass(frozen=True, repr=False, slots=True)
class FunctionSchema:
    name: str
    overload_name: str
    arguments: list[Argument]
    returns: list[Argument]
    is_vararg: bool = False

    @classmethod
    def described(
        cls, name: str, overload: str, arguments: Any, returns: Any, is_vararg: bool = False
    ) -> FunctionSchema:
        """From the extension's tuples."""
        parts = ([Argument(*fields) for fields in group] for group in (arguments, returns))
        return cls(name, overload, next(parts), next(parts), is_vararg)

    def is_backward_compatible_with(self, old: FunctionSchema) -> bool:
        """Whether every call that fitted the old schema fits this one, with a result that fits."""
        ours, theirs = ([a for a in s.arguments if not a.is_out] for s in (self, old))
        return (
            (self.name, self.overload_name, self.is_vararg)
            == (old.name, old.overload_name, old.is_vararg)
            and [a for a in self.arguments if a.is_out] == [a for a in old.arguments if a.is_out]
            and len(ours) >= len(theirs)
            and all(map(Argument._accepts_all_of, ours, theirs))
            and all(added.has_default_value() for added in ours[len(theirs) :])
            and len(self.returns) == len(old.returns)
            and all(map(Argument._accepts_all_of, old.returns, self.returns))
        )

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
        arguments += ["..."] * self.is_vararg
        returns = ", ".join(map(str, self.returns))
        if len(self.returns) != 1 or returns.startswith("("):
            returns = f"({returns})"
        name = f"{self.name}.{self.overload_name}".rstrip(".")
        return f"{name}({', '.join(arguments)}) -> {returns}"
