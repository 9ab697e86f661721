"""A graph as text in the manner of Python, for people to read."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Iterable
from typing import Any

from rushlight import Tensor

_FOREVER = 2**63 - 1
_BUILTINS = {
    "aten::Bool": "bool",
    "aten::Float": "float",
    "aten::Int": "int",
    "prim::Print": "print",
}
_INDENT = "  "


class _Listing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._texts: dict[Any, str] = {}
        self._counts: dict[str, int] = {}
        self._taken: set[str] = set()
        self._tensors = itertools.count()

    def name(self, value: Any) -> str:
        if value not in self._texts:
            hint = re.sub(r"\W", "_", value.debugName().split(".")[0])
            name = hint = hint if hint.isidentifier() and not keyword.iskeyword(hint) else "_"
            while name in self._taken or name == "_":
                self._counts[hint] = self._counts.get(hint, -1) + 1
                name = f"{hint}{self._counts[hint]}"
            self._taken.add(name)
            self._texts[value] = name
        return self._texts[value]

    def names(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.name, values))

    def constant(self, value: Any) -> str:
        if not isinstance(value, Tensor):
            return re.sub(r"^device\(type=", "torch.device(", repr(value))
        return f"CONSTANTS.c{next(self._tensors)}"

    def write(self, depth: int, text: str) -> None:
        self.lines.append(_INDENT * depth + text)

    def copy(self, depth: int, targets: Iterable[Any], sources: Iterable[Any]) -> None:
        if written := self.names(targets):
            self.write(depth, f"{written} = {self.names(sources)}")

    def function(self, depth: int, name: str, graph: Any, defaults: tuple[Any, ...] = ()) -> None:
        parameters = [f"{self.name(value)}: {value.type()}" for value in graph.inputs()]
        for at, default in enumerate(defaults, len(parameters) - len(defaults)):
            parameters[at] += f"={self.constant(default)}"
        results = ", ".join(str(value.type()) for value in graph.outputs())
        separator = ",\n" + _INDENT * (depth + 2)
        self.write(depth, f"def {name}({separator.join(parameters)}) -> {results}:")
        self.nodes(depth + 1, graph)
        self.write(depth + 1, f"return {self.names(graph.outputs())}")

    def nodes(self, depth: int, block: Any) -> None:
        for node in block.nodes():
            kind, outputs = node.kind(), list(node.outputs())
            if kind == "prim::Constant":
                self._texts[outputs[0]] = self.constant(outputs[0].toIValue())
            elif kind == "prim::If":
                self.branch(depth, node)
            elif kind == "prim::Loop":
                self.loop(depth, node)
            elif kind in ("prim::ListConstruct", "prim::GetAttr") and self.is_inline(node):
                self._texts[outputs[0]] = self.expression(depth, node)
            else:
                text = self.expression(depth, node)
                comma = "," * (kind.endswith("Unpack") and len(outputs) == 1)
                self.write(depth, f"{self.names(outputs)}{comma} = {text}" if outputs else text)

    def is_inline(self, node: Any) -> bool:
        """A submodule, or a list that only an operator sees."""
        if node.kind() == "prim::GetAttr":
            return bool(node.output().type().kind() == "ClassType")
        uses = node.output().uses()
        return len(uses) == 1 and uses[0].offset > 0 and uses[0].user.kind().startswith("aten::")

    def branch(self, depth: int, node: Any) -> None:
        headers = f"if {self.name(node.input())}:", "else:"
        for header, block in zip(headers, node.blocks(), strict=True):
            self.write(depth, header)
            count = len(self.lines)
            self.nodes(depth + 1, block)
            self.copy(depth + 1, node.outputs(), block.outputs())
            if len(self.lines) == count:
                self.write(depth + 1, "pass")

    def loop(self, depth: int, node: Any) -> None:
        trips, begins, *firsts = node.inputs()
        body = next(node.blocks())
        index, *carried = body.inputs()
        goes_on, *lasts = body.outputs()
        self._texts.update(zip(node.outputs(), map(self.name, carried), strict=True))
        self.copy(depth, carried, firsts)
        if self.name(begins) != "True":
            self.write(depth, f"if {self.name(begins)}:")
            depth += 1
        if trips.toIValue() == _FOREVER and not index.uses():
            self.write(depth, "while True:")
        else:
            self.write(depth, f"for {self.name(index)} in range({self.name(trips)}):")
        count = len(self.lines)
        self.nodes(depth + 1, body)
        self.copy(depth + 1, carried, lasts)
        if self.name(goes_on) != "True":
            self.write(depth + 1, f"if not {self.name(goes_on)}:")
            self.write(depth + 2, "break")
        if len(self.lines) == count:
            self.write(depth + 1, "pass")

    def attribute(self, owner: str, name: str) -> str:
        return f"{owner}.{name}" if name.isidentifier() else f"getattr({owner}, {name!r})"

    def expression(self, depth: int, node: Any) -> str:
        kind, inputs = node.kind(), [*map(self.name, node.inputs())]
        listed = ", ".join(inputs)
        match kind.removeprefix("prim::"):
            case "ListConstruct":
                return f"[{listed}]"
            case "TupleConstruct":
                return f"({listed}{',' * (len(inputs) == 1)})"
            case "DictConstruct":
                pairs = zip(inputs[::2], inputs[1::2], strict=True)
                return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
            case "ListUnpack" | "TupleUnpack":
                return listed
            case "TupleIndex" | "aten::__getitem__":
                return f"{inputs[0]}[{inputs[1]}]"
            case "GetAttr":
                return self.attribute(inputs[0], node["name"])
            case "SetAttr":
                return f"{self.attribute(inputs[0], node['name'])} = {inputs[1]}"
            case "CallMethod":
                return f"{self.attribute(inputs[0], node['name'])}({', '.join(inputs[1:])})"
            case "CallFunction" | "PythonOp":
                return f"{node['name']}({listed})"
            case "RaiseException":
                exception = node.inputsAt(1).toIValue() if len(inputs) > 1 else None
                return f"raise {(exception or 'Exception').removeprefix('builtins.')}({inputs[0]})"
            case "Uninitialized" | "unchecked_cast" | "CreateObject" as name:
                return f"{name.lower()}({', '.join([str(node.output().type()), *inputs])})"
            case "isinstance":
                return f"isinstance({listed}, ({', '.join(node['types'])}))"
            case "fork":
                self.function(depth, "task", node["Subgraph"])
                return f"fork({', '.join(['task', *inputs])})"
        namespace, _, name = kind.partition("::")
        prefix = "torch" if namespace == "aten" else f"ops.{namespace}"
        return f"{_BUILTINS.get(kind, f'{prefix}.{name}')}({listed})"


def code_of(name: str, graph: Any, defaults: tuple[Any, ...] = ()) -> str:
    listing = _Listing()
    listing.function(0, name, graph, defaults)
    return "\n".join(listing.lines) + "\n"
