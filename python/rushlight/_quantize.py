"""rushlight.quantize: a model in, an int8 model and a report out."""

from __future__ import annotations

import inspect
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import rushlight
from rushlight import _C, Tensor, nn
from rushlight import _quantize_steps as steps
from rushlight.ao.quantization import observer as observers
from rushlight.ao.quantization.qconfig import QConfig
from rushlight.jit._modules import RecursiveScriptModule, as_module
from rushlight.jit._trace import Example, _copy_of, _leaves

_OBSERVERS = {
    "minmax": observers.MinMaxObserver,
    "moving_average": observers.MovingAverageMinMaxObserver,
    "histogram": observers.HistogramObserver,
}
_SECONDS_TO_TIME = 0.1
# Twice what normally distributed values lose. Beyond it, a few outliers have set the scale.
_ROUNDING_TOLERANCE = 0.02


@dataclass(frozen=True)
class LayerReport:
    name: str
    kind: str
    weights: int
    mode: str
    """One of static, dynamic, weights and float."""
    error: float | None
    """What quantizing this layer does to its output, relative to that output's norm."""


@dataclass(frozen=True)
class Report:
    """Times and errors are those of the first batch, and None without one."""

    layers: list[LayerReport]
    float_bytes: int
    int8_bytes: int
    float_seconds: float | None = None
    int8_seconds: float | None = None
    error: float | None = None

    def __str__(self) -> str:
        width = max(len(name) for name in ["layer", *(layer.name for layer in self.layers)])
        lines = [f"{'layer':{width}}  {'kind':11}  {'weights':>11}  {'mode':7}    error"]
        for layer in self.layers:
            error = "" if layer.error is None else f"{layer.error:7.2%}"
            columns = f"{layer.kind:11}  {layer.weights:11,}  {layer.mode:7}  {error}"
            lines.append(f"{layer.name:{width}}  {columns}".rstrip())
        before, after = self.float_bytes, self.int8_bytes
        lines.append(f"size: {before:,} -> {after:,} bytes ({before / after:.2f}x smaller)")
        if self.float_seconds and self.int8_seconds:
            slow, fast = 1e3 * self.float_seconds, 1e3 * self.int8_seconds
            lines.append(f"time: {slow:.3g} -> {fast:.3g} ms ({slow / fast:.2f}x the speed)")
        if self.error is not None:
            lines.append(f"error of the output: {self.error:.2%}")
        return "\n".join(lines)


def _example_from(batch: Any) -> Example:
    if isinstance(batch, Mapping):
        return (), dict(batch)
    if isinstance(batch, Tensor):
        return (batch,), {}
    if isinstance(batch, tuple | list):
        return tuple(batch), {}
    raise TypeError(
        "quantize: a batch is a tensor, a tuple of arguments or a dict of keywords, "
        f"not a {type(batch).__name__}"
    )


def _most_arguments(model: Any) -> int | None:
    """None if `forward` takes any number."""
    if isinstance(model, _C.ScriptFunction) or hasattr(model, "_c"):
        return len([*model.graph.inputs()]) - hasattr(model, "_c")
    kinds = [p.kind for p in inspect.signature(model.forward).parameters.values()]
    return None if inspect.Parameter.VAR_POSITIONAL in kinds else len(kinds)


def _batches(calibration: Any, most: int | None) -> Iterator[Example]:
    """Those that hold any values, less the items that the model has no use for, such as labels."""
    for batch in [calibration] if isinstance(calibration, Tensor | Mapping) else calibration:
        args, kwargs = _example_from(batch)
        example = args[:most], kwargs
        if any(isinstance(leaf, Tensor) and leaf.numel() for leaf in _leaves(example)):
            yield example


def _call(model: Any, example: Example) -> Any:
    """On copies, in case the model writes to its arguments."""
    args, kwargs = _copy_of(example)
    return model(*args, **kwargs)


def _compile(model: Any, example: Example | None) -> RecursiveScriptModule:
    if isinstance(model, _C.ScriptFunction):
        return steps.frozen(as_module(model))
    if hasattr(model, "_c"):
        return steps.frozen(model)
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        if example is not None:
            inputs = _copy_of(example)
            traced = rushlight.jit.trace(
                model,
                inputs[0] or None,
                example_kwarg_inputs=inputs[1],
                strict=False,
                check_trace=False,
            )
            return steps.frozen(traced)
        try:
            return steps.frozen(rushlight.jit.script(model))
        except Exception as error:
            raise ValueError(
                "quantize: the model cannot be scripted: pass example= or calibration= to trace it"
            ) from error
    finally:
        for module, training in modes.items():
            module.training = training


def _covers(pattern: str, layer: str) -> bool:
    path = layer.partition("#")[0]
    return layer == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")


def _graph_inputs(model: RecursiveScriptModule, example: Example) -> list[Any]:
    args, kwargs = _copy_of(example)
    names = [value.debugName() for value in model.graph.inputs()][1:]
    defaults = dict(zip(reversed(names), reversed(model.forward.defaults), strict=False))
    return [model._c, *args, *((defaults | kwargs)[name] for name in names[len(args) :])]


def _seconds(model: Any, example: Example) -> float:
    best, deadline = math.inf, time.perf_counter() + _SECONDS_TO_TIME
    for run in itertools.count():
        start = time.perf_counter()
        _call(model, example)
        best = min(best, time.perf_counter() - start)
        if run >= 2 and start > deadline:
            break
    return best


def _output_error(found: Any, expected: Any) -> float | None:
    """The largest among the floating outputs."""
    pairs = zip(_leaves(found), _leaves(expected), strict=False)
    errors = [
        float((a - b).norm() / b.norm().clamp(min=1e-30))
        for a, b in pairs
        if isinstance(b, Tensor) and b.is_floating_point() and a.shape == b.shape
    ]
    return max(errors, default=None)


def _with_round_trips(
    original: RecursiveScriptModule,
    qconfigs: dict[str, QConfig],
    batches: Iterable[Example],
    tolerance: float,
) -> tuple[RecursiveScriptModule, dict[str, str]]:
    """The model, and the mode of each layer that has a qconfig."""
    model = RecursiveScriptModule(original._c._copy(False))
    modes = steps.add_observers(model.graph, lambda name, _: qconfigs.get(name))
    for batch in batches:
        _call(model, batch)
    changed = steps.add_round_trips(model.graph, tolerance)
    return model, modes | dict.fromkeys(modes.keys() & changed, "dynamic")


@rushlight.no_grad()
def quantize(
    model: Any,
    calibration: Any = None,
    *,
    mode: Literal["static", "dynamic", "weights"] | None = None,
    example: Any = None,
    keep_float: Sequence[str] = (),
    max_error: float | None = None,
    observer: Any = "minmax",
) -> Any:
    """A frozen copy of a module with int8 linear layers, convolutions and embeddings.

    `calibration` is an iterable of batches, each a tensor, a tuple of arguments or a dict of
    keywords. With it the mode is "static", and without it "dynamic". Unless `mode` is given, a
    linear layer whose input has far outliers is dynamic too. A plain module is traced on `example`
    or the first batch, or else scripted. The result's `report` tells what changed.

    Layers stay in float if `keep_float` names them or a module around them (wildcards work), or if
    their relative error passes `max_error`. `observer` is "minmax", "moving_average", "histogram",
    or a function that makes one.
    """
    if not isinstance(model, nn.Module | _C.ScriptFunction):
        raise TypeError(f"quantize: expected a module, not a {type(model).__name__}")
    tolerance = math.inf if mode else _ROUNDING_TOLERANCE
    mode = mode or ("dynamic" if calibration is None else "static")
    if isinstance(observer, str) and observer not in _OBSERVERS:
        raise ValueError(f"quantize: the observer must be one of {[*_OBSERVERS]}, not {observer!r}")
    activations = {
        "static": _OBSERVERS.get(observer, observer),
        "dynamic": observers.default_dynamic_quant_observer,
        "weights": observers.PlaceholderObserver,
    }
    if mode not in activations:
        raise ValueError(f"quantize: the mode must be one of {[*activations]}, not {mode!r}")
    qconfig = QConfig(activations[mode], observers.default_per_channel_weight_observer)

    rest = _batches(() if calibration is None else calibration, _most_arguments(model))
    first = next(rest, None)
    if first is None and (mode == "static" or calibration is not None):
        raise ValueError("quantize: the calibration data is missing or empty")
    batches: Iterable[Example] = (
        itertools.chain([first], rest) if first and mode == "static" else ()
    )
    sample = first if example is None else _example_from(example)
    if max_error is not None:
        if sample is None:
            raise ValueError("quantize: max_error needs example= or calibration= to measure on")
        batches = list(batches)

    original = _compile(model, sample)
    layers = _C._quantization.layers(original.graph)
    names = [name for name, _, _ in layers]
    if not layers:
        raise ValueError(
            "quantize: the model has no float32 linear, convolution or embedding layer"
        )
    qconfigs = dict.fromkeys(names, qconfig)
    for pattern in [keep_float] if isinstance(keep_float, str) else keep_float:
        if not (covered := {name for name in names if _covers(pattern, name)}):
            raise ValueError(f"quantize: {pattern!r} matches none of the layers {names}")
        qconfigs = {name: qconfig for name in qconfigs if name not in covered}

    result, modes = _with_round_trips(original, qconfigs, batches, tolerance)
    errors: dict[str, float] = {}
    if sample is not None:
        errors = _C._quantization.layer_errors(result.graph, _graph_inputs(result, sample))
    if max_error is not None and (worst := {n for n, x in errors.items() if not x <= max_error}):
        qconfigs = {name: qconfig for name in qconfigs if name not in worst}
        result, modes = _with_round_trips(original, qconfigs, batches, tolerance)
    steps.finalize(result)

    modes |= {name: "weights" for name, kind, _ in layers if kind == "embedding" and name in modes}
    rows = [
        LayerReport(name, kind, weights, modes.get(name, "float"), errors.get(name))
        for name, kind, weights in layers
    ]
    measured: list[Any] = [len(module.save_to_buffer()) for module in (original, result)]
    if sample is not None:
        error = _output_error(_call(result, sample), _call(original, sample))
        measured += [_seconds(original, sample), _seconds(result, sample), error]
    result.report = Report(rows, *measured)
    return result
