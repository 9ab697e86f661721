"""The steps that quantize a compiled module, under PyTorch's private names.

Graphs are edited in C++. Observers are Python modules, which the graph calls during calibration.
A step that takes a module gives one of the same kind: a `_C.ScriptModule` or its wrapper.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._C import _quantization as passes
from rushlight.jit._modules import RecursiveScriptModule


class _Probe:
    """What an observer's node calls."""

    def __init__(self, observer: Any, layer: str, weight: Tensor | None) -> None:
        self.observer, self.layer, self.is_weight = observer, layer, weight is not None
        self.squares, self.count = 0.0, 0
        if weight is not None:
            self._observe(weight)

    def _observe(self, x: Tensor) -> None:
        if not x.isfinite().all():
            what = "weight" if self.is_weight else "input in calibration"
            raise ValueError(f"the {what} of the layer {self.layer!r} holds NaN or infinity")
        self.squares += float(x.detach().norm()) ** 2
        self.count += x.numel()
        self.observer(x)

    def rounding_error(self) -> float:
        """What the observer's scale would cost, relative to the size of the values seen."""
        scale = float(self.observer.calculate_qparams()[0].max())
        return scale * math.sqrt(self.count / 12 / self.squares)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.is_weight:
            self._observe(x)
        return x


def _compiled(module: Any) -> Any:
    compiled = getattr(module, "_c", module)
    if not isinstance(compiled, _C.ScriptModule):
        raise ValueError(f"expected a traced or scripted module, not a {type(module).__name__}")
    return compiled


def _graph(target: Any, method_name: str = "forward") -> _C.Graph:
    return (
        target if isinstance(target, _C.Graph) else _compiled(target)._get_method(method_name).graph
    )


def _result(given: Any, compiled: Any) -> Any:
    if compiled is _compiled(given):
        return given
    return compiled if isinstance(given, _C.ScriptModule) else RecursiveScriptModule(compiled)


def frozen(module: Any, method_name: str = "forward") -> RecursiveScriptModule:
    """A copy for inference, with batch norm folded."""
    copy = RecursiveScriptModule(_compiled(module)._copy(False))
    if copy._c.hasattr("training"):
        copy.eval()
    passes.name_layers(_graph(copy, method_name))
    return rushlight.jit.freeze(copy, [] if method_name == "forward" else [method_name])


def add_observers(graph: _C.Graph, choose: Callable[[str, str], Any]) -> dict[str, str]:
    """`choose(name, kind)` gives a layer's qconfig, or None. Returns each chosen layer's mode."""
    qconfigs = {name: choose(name, kind) for name, kind, _ in passes.layers(graph)}
    modes = {name: _mode_of(qconfig) for name, qconfig in qconfigs.items() if qconfig is not None}
    for node in passes.insert_observers(graph, modes):
        qconfig, layer = qconfigs[node["layer"]], node["layer"]
        if node["observes"] in ("weight", "table"):
            probe = _Probe(qconfig.weight(), layer, node.input().toIValue())
        else:
            probe = _Probe(qconfig.activation(), layer, None)
        node.ival_("function", probe)
    return modes


def _mode_of(qconfig: Any) -> str:
    observer = qconfig.activation()
    if getattr(observer, "is_dynamic", False):
        return "dynamic"
    is_quantized = getattr(observer, "dtype", None) in (rushlight.quint8, rushlight.qint8)
    return "static" if is_quantized else "weights"


def add_round_trips(graph: _C.Graph, tolerance: float = math.inf) -> list[str]:
    """Returns the layers that became dynamic after all.

    Those are the ones to which calibration gave nothing but zeros, and linear layers whose input
    one scale would round with a relative error above `tolerance`.
    """
    changed = []
    for node in graph.all_nodes():
        if not node.hasAttribute("observes") or node["observes"] == "dynamic":
            continue
        probe = node["function"]
        if not probe.is_weight and (
            not probe.squares
            or (node.hasAttribute("by_rows") and probe.rounding_error() > tolerance)
        ):
            node.s_("observes", "dynamic")
            changed += [use.user.scopeName() for use in node.output().uses()]
            continue
        scale, zero_point = probe.observer.calculate_qparams()
        node.t_("scale", scale).t_("zero_point", zero_point).ival_("dtype", probe.observer.dtype)
        node.i_("axis", rushlight.ao.quantization.observer.channel_axis(probe.observer))
    passes.insert_quant_dequant(graph)
    return changed


def finalize(module: Any, method_name: str = "forward") -> None:
    """All the steps after the round trips."""
    for step in (
        passes.fold_quantize,
        passes.insert_prepack_unpack,
        passes.fuse,
        passes.fold_prepack,
    ):
        step(_graph(module, method_name))


def _jit_pass_dedup_module_uses(module: Any) -> None:
    passes.separate_module_uses(_compiled(module))


def _jit_pass_insert_observers(
    module: Any,
    method_name: str,
    qconfig_dict: Mapping[str, Any],
    inplace: bool = False,
    quant_type_int: int | None = None,
) -> Any:
    """Freezes the method first. A layer takes the qconfig of the nearest module that has one."""

    def choose(name: str, kind: str) -> Any:
        path = name.partition("#")[0]
        while path and path not in qconfig_dict:
            path = path.rpartition(".")[0]
        qconfig = qconfig_dict.get(path)
        # Fractions for zero points suit only a table.
        scheme = qconfig and getattr(qconfig.weight(), "qscheme", None)
        is_for_tables = scheme is rushlight.per_channel_affine_float_qparams
        return None if is_for_tables and kind != "embedding" else qconfig

    observed = frozen(module, method_name)._c
    add_observers(_graph(observed, method_name), choose)
    if not inplace:
        return _result(module, observed)
    graph = _graph(observed, method_name)
    defaults = _compiled(module)._get_method(method_name).defaults
    _compiled(module)._add_method(_C.ScriptFunction(method_name, graph, defaults))
    if isinstance(module, RecursiveScriptModule):
        module.__dict__.pop(method_name, None)
    return module


def _jit_pass_insert_quant_dequant(
    module: Any, method_name: str, inplace: bool = False, *options: object
) -> Any:
    compiled = _compiled(module) if inplace else _compiled(module)._copy(False)
    add_round_trips(_graph(compiled, method_name))
    return _result(module, compiled)


def _jit_pass_fold_quantize(module: Any, method_name: str = "forward") -> None:
    passes.fold_quantize(_graph(module, method_name))


def _jit_pass_insert_prepack_unpack(target: Any) -> None:
    """This and the three below take a graph, or a module for its `forward`."""
    passes.insert_prepack_unpack(_graph(target))


def _jit_pass_quant_fusion(target: Any) -> None:
    passes.fuse(_graph(target))


def _jit_pass_fold_prepack(target: Any) -> None:
    passes.fold_prepack(_graph(target))


def _jit_pass_fold_quant_inputs(target: Any) -> None:
    passes.fold_edges(_graph(target))


def _jit_pass_onnx_unpack_quantized_weights(graph: _C.Graph, params: dict[str, Tensor]) -> Any:
    """Each quantized weight becomes an input of plain integers, in the returned `params`."""
    return passes.unpack_weights(graph, params)


def _jit_pass_onnx_quantization_insert_permutes(graph: _C.Graph, params: dict[str, Tensor]) -> Any:
    """Then stores each linear layer's integers as (inputs, outputs), for ONNX's MatMul."""
    return passes.transpose_weights(graph, params)
