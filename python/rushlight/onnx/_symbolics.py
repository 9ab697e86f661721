"""A program's own lowerings: registered for an operator, or the `symbolic` of a Function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import _C, Tensor

Symbolic = Callable[..., Any]

# By the kind of node, and then by the first opset that each is for.
_registered: dict[str, dict[int, Symbolic]] = {}
_ATTRIBUTE_TYPES: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "f": float,
    "s": lambda text: text.decode() if isinstance(text, bytes) else str(text),
    "t": lambda tensor: tensor.detach(),
}


def _kind_named(symbolic_name: str) -> str:
    kind = f"aten{symbolic_name}" if symbolic_name.startswith("::") else symbolic_name
    if not re.fullmatch(r"[\w.-]+::\w+", kind) or kind.startswith("onnx::"):
        raise ValueError(f"expected an operator's name, like 'mylib::op', not {symbolic_name!r}")
    return kind


def register_custom_op_symbolic(
    symbolic_name: str, symbolic_fn: Symbolic, opset_version: int
) -> None:
    """From that opset on, `symbolic_fn(g, *inputs)` exports the operator, such as "aten::gelu"."""
    _registered.setdefault(_kind_named(symbolic_name), {})[opset_version] = symbolic_fn


def unregister_custom_op_symbolic(symbolic_name: str, opset_version: int) -> None:
    _registered.get(_kind_named(symbolic_name), {}).pop(opset_version, None)


class GraphContext:
    """The `g` of a symbolic."""

    def __init__(self, graph: _C.Graph, node: _C.Node, opset: int) -> None:
        self.graph, self.original_node, self.opset = graph, node, opset

    def op(self, opname: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node. An attribute's name ends in its type: axis_i, alpha_f, mode_s, value_t."""
        converted = {}
        for key, value in attributes.items():
            name, _, suffix = key.rpartition("_")
            if not name or suffix not in _ATTRIBUTE_TYPES:
                raise ValueError(f"the attribute {key!r} must end in _i, _f, _s or _t")
            convert = _ATTRIBUTE_TYPES[suffix]
            is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Tensor)
            if value is not None:
                converted[name] = [*map(convert, value)] if is_list else convert(value)
        values = [
            x
            if x is None or isinstance(x, _C.Value)
            else self.op("Constant", value_t=rushlight.as_tensor(x))
            for x in inputs
        ]
        kind = opname if "::" in opname else f"onnx::{opname}"
        made = _C._onnx_export.add_node(self.graph, kind, values, converted, outputs)
        return made[0] if outputs == 1 else tuple(made)


class Symbolics:
    """Those for one opset, as the exporter asks for them."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._by_kind = {
            kind: versions[max(fitting)]
            for kind, versions in _registered.items()
            if (fitting := [version for version in versions if version <= opset])
        }
        self.hooks = self._covers, self._lower

    def covers_function(self, function_class: type) -> bool:
        return hasattr(function_class, "symbolic") or "prim::PythonOp" in self._by_kind

    def _covers(self, node: _C.Node) -> bool:
        if node.kind() != "prim::PythonOp":
            return node.kind() in self._by_kind
        function_class = getattr(node["function"], "function_class", None)
        return function_class is not None and self.covers_function(function_class)

    def _lower(self, node: _C.Node, graph: _C.Graph, inputs: list[_C.Value]) -> list[_C.Value]:
        g = GraphContext(graph, node, self._opset)
        if node.kind() != "prim::PythonOp":
            made = self._by_kind[node.kind()](g, *inputs)
        else:
            call, tensors = node["function"], iter(inputs)
            args = [next(tensors) if given is Tensor else given for given in call.args]
            if hasattr(call.function_class, "symbolic"):
                made = call.function_class.symbolic(g, *args)
            else:
                made = self._by_kind[node.kind()](g, *args, name=node["name"])
        return list(made) if isinstance(made, tuple | list) else [made]
