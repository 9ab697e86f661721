"""Finds the operator blocks in src/ops and reads their schemas."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

BLOCK_START = re.compile(r"^const (Op|Rule) (\w+) =", re.MULTILINE)
STRING_RUN = re.compile(r'(?:"(?:[^"\\]|\\.)*"\s*)+')
STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
SCHEMA = re.compile(r"(\w+)(?:\.(\w+))?\((.*)\) -> (\(.*\)|\S+(?: \w+)?)")
PARAMETER = re.compile(r"(\w+)(\(.*?\))?(\?(?=\[))?(\[\d*\])?(\?)?(?: (\w+)(?:=(.*))?)?")
TOP_LEVEL_COMMA = re.compile(r",\s*(?![^\[]*\])")


@dataclass(frozen=True)
class Parameter:
    base: str
    name: str
    is_list: bool
    length: int
    fills: bool  # one number may stand for the whole list
    optional: bool
    optional_items: bool
    aliased: bool
    keyword_only: bool
    default: str | None


@dataclass(frozen=True)
class Operator:
    variable: str
    form: str  # the method of Op that gives its definition
    name: str
    schema: str
    arguments: tuple[Parameter, ...]
    returns: tuple[Parameter, ...]
    block: str

    def has(self, mark: str) -> bool:
        return f".{mark}(" in self.block

    @property
    def aliases(self) -> list[str]:
        names = re.findall(r'\.alias\("(\w+)"\)', self.block)
        return [in_form(name, self.form) for name in names]


def in_form(name: str, form: str) -> str:
    return {"def": name, "in_place": name + "_", "functional": name[:-1]}[form]


def parse_parameters(text: str) -> Iterator[Parameter]:
    keyword_only = False
    for part in filter(None, TOP_LEVEL_COMMA.split(text)):
        if part == "*":
            keyword_only = True
            continue
        match = PARAMETER.fullmatch(part)
        if not match:
            raise ValueError(f"cannot read the parameter '{part}'")
        base, annotation, optional_items, brackets, optional, name, default = match.groups()
        yield Parameter(
            base=base.replace("SymInt", "int"),
            name=name or "",
            is_list=bool(brackets),
            length=int((brackets or "[]")[1:-1] or 1),
            fills=len(brackets or "") > 2,
            optional=bool(optional),
            optional_items=bool(optional_items),
            aliased=bool(annotation),
            keyword_only=keyword_only,
            default="None" if base == "Options" else default,
        )


def parse_block(variable: str, block: str) -> Iterator[Operator]:
    literals = STRING_RUN.search(block)
    schema = "".join(STRING.findall(literals[0] if literals else "")).replace('\\"', '"')
    match = SCHEMA.fullmatch(schema)
    if not match:
        raise ValueError(f"cannot read the schema '{schema}'")
    name, _, arguments, returns = match.groups()
    returns = returns[1:-1] if returns.startswith("(") else returns
    parsed = tuple(parse_parameters(arguments)), tuple(parse_parameters(returns))
    written = Operator(variable, "def", name, schema, *parsed, block)
    yield written
    for form in ("in_place", "functional"):
        if written.has(f"with_{form}"):
            yield replace(written, form=form, name=in_form(name, form))


def read_blocks(folder: Path) -> tuple[list[Operator], list[str]]:
    """The operators with their derived forms, and the names of the rules."""
    operators: list[Operator] = []
    rules: list[str] = []
    homes: dict[str, Path] = {}
    for path in sorted(folder.rglob("*.cpp")):
        parts = BLOCK_START.split(path.read_text())
        for kind, variable, block in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            if variable in homes:
                raise SystemExit(f"{path}: {variable} is already defined in {homes[variable]}")
            homes[variable] = path
            try:
                if kind == "Rule":
                    rules.append(variable)
                else:
                    operators.extend(parse_block(variable, block))
            except ValueError as error:
                raise SystemExit(f"{path}: {variable}: {error}") from None
    return operators, rules
