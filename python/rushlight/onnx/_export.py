"""onnx.export: finds the model's graph, and hands it to the exporter with the example."""

from __future__ import annotations

import contextlib
import contextvars
import io
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight.nn import Module
from rushlight.onnx import _inputs
from rushlight.onnx._enums import OperatorExportTypes, TrainingMode
from rushlight.onnx._symbolics import Symbolics
from rushlight.onnx.errors import UnsupportedOperatorError
from rushlight.utils._pytree import tree_flatten, tree_unflatten

_is_exporting = contextvars.ContextVar("is_exporting", default=False)
# They ask for reports, or tune the capture of an exporter that Rushlight does not have.
_WITHOUT_EFFECT = (
    "artifacts_dir autograd_inlining dump_exported_program fallback optimize profile report"
)


def is_in_onnx_export() -> bool:
    return _is_exporting.get()


class ONNXProgram:
    """An exported model. It refers to the weights of the module, and does not copy them."""

    def __init__(self, model: Any, options: Any) -> None:
        self._model, self._options = model, options

    def __str__(self) -> str:
        return str(self._model.graph)

    def save(self, destination: Any, *, external_data: bool | None = None) -> None:
        """Past 2 GiB, or with `external_data`, the weights go to the path with ".data" added."""
        if isinstance(destination, str | bytes | os.PathLike):
            self._model.save(self._options, os.fsencode(destination), bool(external_data))
        elif not hasattr(destination, "write"):
            raise TypeError(f"expected a path or a binary file, not {type(destination).__name__}")
        elif external_data:
            raise ValueError("external data needs a path, beside which to put the second file")
        else:
            self._model.write(self._options, destination)

    @property
    def model_proto(self) -> Any:
        try:
            import onnx
        except ImportError as error:
            raise ImportError("model_proto needs onnx: pip install 'rushlight[onnx]'") from error
        buffer = io.BytesIO()
        self.save(buffer)
        return onnx.load_model_from_string(buffer.getvalue())


def check_export_type(operator_export_type: int | None) -> None:
    # A fallback is needed only by a model that then fails with the names of its operators.
    if operator_export_type == OperatorExportTypes.ONNX_ATEN:
        raise NotImplementedError(
            "OperatorExportTypes.ONNX_ATEN: only ONNX's operators are written"
        )


@contextlib.contextmanager
def _exporting(model: Any, training: TrainingMode) -> Iterator[None]:
    modules = [*model.modules()] if isinstance(model, Module) else []
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    token = _is_exporting.set(True)
    try:
        if modes and training != TrainingMode.PRESERVE:
            model.train(training == TrainingMode.TRAINING)
        with rushlight.no_grad():
            yield
    finally:
        _is_exporting.reset(token)
        for module, was_training in modes:
            module.training = was_training


class _Eager:
    """A function or a module, traced on the spot. Arguments that are no tensors are constants."""

    def __init__(self, model: Any, args: Any, kwargs: Any, symbolics: Symbolics) -> None:
        self._model, self._symbolics = model, symbolics
        names = _inputs.parameter_names(model.forward if isinstance(model, Module) else model)
        args, kwargs = _inputs.split_arguments(args, kwargs, names)
        names = [name for name in names if name not in kwargs][: len(args)]
        names += [f"input_{position}" for position in range(len(names), len(args))]
        self.arguments = dict(zip(names, args, strict=True)) | kwargs
        self._leaves, self._structure = tree_flatten((args, kwargs))
        self.examples = [leaf for leaf in self._leaves if self.is_input(leaf)]

    @staticmethod
    def is_input(leaf: Any) -> bool:
        return isinstance(leaf, Tensor)

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        if not isinstance(self._model, Module):
            return []
        return [*self._model.named_parameters(), *self._model.named_buffers()]

    def _call(self, *tensors: Tensor) -> tuple[Any, ...]:
        rest = iter(tensors)
        leaves = [next(rest) if self.is_input(leaf) else leaf for leaf in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._structure)
        results = _inputs.leaves_of(self._model(*args, **kwargs))
        return tuple(result for result in results if result is not None)

    def graph(self, examples: Sequence[Tensor] | None = None) -> _C.Graph:
        from rushlight.jit._recording import Recording
        from rushlight.jit._trace import record

        recording = Recording(takes_weights=True)
        recording.opens_function = lambda function: not self._symbolics.covers_function(function)
        # The model may write to its inputs.
        copies = tuple(example.detach().clone() for example in examples or self.examples)
        record(recording, self._call, (copies, {}), strict=False)
        return recording.graph


class _Compiled:
    """A traced, scripted or loaded function or module. Defaults that are used are constants."""

    def __init__(self, model: Any, args: Any, kwargs: Any) -> None:
        method = model.forward if isinstance(model, Module) else model
        function, owner = getattr(method, "__func__", method), getattr(method, "__self__", None)
        self._graph = function._source().copy()
        values = [*self._graph.inputs()]
        first = int(owner is not None)
        names = [value.debugName() for value in values[first:]]
        args, kwargs = _inputs.split_arguments(args, kwargs, names)
        if len(args) > len(names) or any(name not in names[len(args) :] for name in kwargs):
            raise TypeError(f"export: the model takes {names}, not {len(args)} and {[*kwargs]}")
        given = dict(zip(names, args, strict=False)) | kwargs
        defaults = dict(zip(reversed(names), reversed(function.defaults), strict=False))
        self._graph.setInsertPoint(self._graph.param_node().next())
        for position, name in reversed([*enumerate(names, first)]):
            if name in given:
                continue
            if name not in defaults:
                raise TypeError(f"export: the example lacks the argument {name!r}")
            constant = self._graph.insertConstant(defaults[name], values[position].type())
            values[position].replaceAllUsesWith(constant)
            self._graph.eraseInput(position)
        self.arguments = {f"input_{x}" if x.isdigit() else x: given[x] for x in names if x in given}
        self.examples = [*[owner] * first, *self.arguments.values()]

    @staticmethod
    def is_input(leaf: Any) -> bool:
        return isinstance(leaf, Tensor | int | float)

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        return []

    def graph(self) -> _C.Graph:
        return self._graph


def _is_compiled(model: Any) -> bool:
    return isinstance(getattr(model, "__func__", model), _C.ScriptFunction) or isinstance(
        getattr(model, "_c", None), _C.ScriptModule
    )


def _steps_of(graph: _C.Graph) -> list[tuple[str, str]]:
    """Each node with its place: what it does, and the numbers that it was given."""
    _C._jit_pass_dce(graph)

    def numbers(node: _C.Node) -> list[Any]:
        return [x for value in node.inputs() if not isinstance(x := value.toIValue(), Tensor)]

    nodes = [node for node in graph.nodes() if node.kind() != "prim::Constant"]
    return [(f"{node.kind()}{numbers(node)}", node.sourceRange()) for node in nodes]


def _warn_of_fixed_sizes(source: _Eager, graph: _C.Graph, options: Any) -> None:
    """Python can read a size without the trace seeing it, which only a second trace shows."""
    larger = []
    for name, example in zip(options.input_names, source.examples, strict=True):
        for axis in options.dynamic_axes.get(name, ()):
            example = rushlight.cat([example, example], axis)
        larger.append(example)
    try:
        with warnings.catch_warnings(action="ignore"):
            other = source.graph(larger)
    except Exception:  # The model need not run at twice the size.
        return
    for ours, theirs in zip(
        [*_steps_of(graph), ("", "")], [*_steps_of(other), ("", "")], strict=False
    ):
        if ours[0] != theirs[0]:
            message = (
                "The model does something else when its dynamic axes are twice as long, so the "
                "export may be right only for the example's sizes. Python probably reads a size as "
                f"a plain number, as len() and range() do: use jit.script for that part.\n{ours[1]}"
            )
            return warnings.warn(message, rushlight.jit.TracerWarning, stacklevel=3)


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool = True,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    training: TrainingMode = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    **others: Any,
) -> ONNXProgram | None:
    """Exports a function or a module, eager or compiled, to a path or a binary file object.

    The weights go to a second file only when one cannot hold them. `dynamo` decides only whether
    the ONNXProgram is returned.
    """
    if unknown := [k for k, v in others.items() if v and k not in _WITHOUT_EFFECT.split()]:
        raise NotImplementedError(f"onnx.export: {', '.join(unknown)} is not supported")
    if not callable(model):
        raise TypeError(f"onnx.export: expected a function or a module, not {type(model).__name__}")
    check_export_type(operator_export_type)
    options = _C._onnx_export.Options()
    options.opset = options.opset if opset_version is None else opset_version
    options.output_names = list(output_names or ())
    options.custom_opsets = dict(custom_opsets or {})
    options.folds_constants, options.stores_weights = bool(do_constant_folding), bool(export_params)
    options.weights_are_inputs = bool(keep_initializers_as_inputs)
    symbolics = Symbolics(options.opset)
    source: _Compiled | _Eager = (
        _Compiled(model, args, kwargs)
        if _is_compiled(model)
        else _Eager(model, args, kwargs, symbolics)
    )
    options.input_names, options.dynamic_axes = _inputs.describe_inputs(
        source.arguments, source.is_input, input_names or (), dynamic_axes or {}, dynamic_shapes
    )
    with _exporting(model, training):
        graph = source.graph()
        options.named_tensors = source.named_tensors()
        try:
            converted = _C._onnx_export.convert(graph, source.examples, options, symbolics.hooks)
        except NotImplementedError as error:
            raise UnsupportedOperatorError(str(error)) from None
        program = ONNXProgram(converted, options)
        if verbose:
            print(program)
        if f is not None:
            program.save(f)
        if isinstance(source, _Eager) and options.dynamic_axes and training == TrainingMode.EVAL:
            _warn_of_fixed_sizes(source, graph, options)
    return program if dynamo or f is None else None
