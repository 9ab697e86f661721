"""jit.trace and trace_module: a graph from one run on an example."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._C import JitType, ScriptFunction
from rushlight.jit._modules import RecursiveScriptModule
from rushlight.jit._numbers import TracerWarning, is_traced, warn
from rushlight.jit._recording import Recording
from rushlight.jit._submodules import Submodules
from rushlight.nn import Module
from rushlight.utils._pytree import tree_map_only

Example = tuple[tuple[Any, ...], dict[str, Any]]


class TracingCheckError(Exception):
    """Two traces of one function differ."""


class TopLevelTracedModule(RecursiveScriptModule):
    """What tracing a module gives."""


TracedModule = TopLevelTracedModule


def _example_from(inputs: Any, is_keywords: bool = False) -> Example:
    if is_keywords:
        if not isinstance(inputs, dict):
            raise RuntimeError(f"trace: keyword inputs must be a dict, not {type(inputs).__name__}")
        return (), inputs
    if isinstance(inputs, Tensor | dict):
        return (inputs,), {}
    if not isinstance(inputs, tuple | list):
        raise RuntimeError(f"trace: the example must be a tensor or a tuple, not {inputs!r}")
    return tuple(inputs), {}


def _named(function: Callable[..., Any], example: Example) -> tuple[list[str], Example]:
    """The inputs' names, and the example with its keywords in the order of the parameters."""
    args, kwargs = example
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ["" for _ in args] + list(kwargs), example
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    kwargs = {name: kwargs[name] for name in names if name in kwargs} | kwargs
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return (positional + [""] * len(args))[: len(args)] + list(kwargs), (args, kwargs)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _distinct(example: Example) -> Example:
    """A tensor that is given twice has to be two inputs, since later calls may give two."""
    seen: set[int] = set()

    def own(tensor: Tensor) -> Tensor:
        is_new = tensor._cdata not in seen
        seen.add(tensor._cdata)
        return tensor if is_new else tensor.view_as(tensor)

    return tree_map_only(Tensor, own, example)


def _check_result(result: Any, strict: bool) -> None:
    for leaf in _leaves(result):
        if not isinstance(leaf, Tensor) and not is_traced(leaf):
            raise RuntimeError(
                "a traced function returns only tensors, and tuples, lists and dicts of them, but "
                f"this one returned a {type(leaf).__name__}"
            )
    if strict and isinstance(result, dict):
        raise RuntimeError(
            "the traced function returned a dict, whose keys become constants of the trace: pass "
            "strict=False if they are always the same, or return a tuple"
        )
    if strict and isinstance(result, list):
        warn("The length of a returned list is a constant of the trace: pass strict=False if it is")


def record(
    recording: Recording, function: Callable[..., Any], example: Example, strict: bool
) -> None:
    """Adds the inputs, the nodes and the one output to the recording's graph."""
    names, (args, kwargs) = _named(function, _distinct(example))
    for leaf in _leaves((args, kwargs)):
        if not isinstance(leaf, Tensor):
            raise RuntimeError(
                "a trace takes only tensors, and tuples, lists and dicts of them, but the example "
                f"holds a {type(leaf).__name__}"
            )
    with recording.running():
        for name, given in zip(names, (*args, *kwargs.values()), strict=True):
            recording.add_input(given, name)
        result = function(*args, **kwargs)
        _check_result(result, strict)
        recording.graph.registerOutput(recording.value_of(result))


def _tidied(graph: _C.Graph) -> _C.Graph:
    _C._jit_pass_dce(graph)
    return graph


def _compiled(module: Module, made: dict[Module, _C.ScriptModule]) -> _C.ScriptModule:
    """The module's tensors and submodules, without methods."""
    if isinstance(getattr(module, "_c", None), _C.ScriptModule):
        return module._c
    if module in made:
        return made[module]
    kind = type(module)
    path = re.sub(r"^rushlight\b", "torch", kind.__module__).removeprefix("__main__")
    compiled = made[module] = _C.ScriptModule(f"{path}.{kind.__name__}".lstrip("."))
    compiled._add("training", JitType.parse("bool"), "plain", module.training)
    for role, table in ("parameter", module._parameters), ("buffer", module._buffers):
        for name, tensor in table.items():
            if tensor is not None:
                compiled._add(name, JitType.parse("Tensor"), role, tensor)
    for name, child in module._modules.items():
        if child is not None:
            own = _compiled(child, made)
            compiled._add(name, own._type(), "module", own)
    return compiled


def _trace_methods(
    module: Module, examples: dict[str, Example], strict: bool
) -> TopLevelTracedModule:
    made: dict[Module, _C.ScriptModule] = {}
    compiled = _compiled(module, made)
    for name, example in examples.items():
        recording = Recording(compiled)
        method = getattr(module, name)
        if name == "forward":
            # Hooks run too, while the inputs take their names from `forward`.
            method = _named_like(method, module)
        with Submodules(recording, module, made) as submodules:
            record(recording, method, example, strict)
        submodules.add_methods()
        compiled._add_method(ScriptFunction(name, _tidied(recording.graph)))
    return TopLevelTracedModule(compiled)


def _named_like(model: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    vars(call)["__wrapped__"] = model
    return call


def _trace_function(function: Callable[..., Any], example: Example, strict: bool) -> ScriptFunction:
    recording = Recording()
    record(recording, function, example, strict)
    return ScriptFunction(getattr(function, "__name__", "forward"), _tidied(recording.graph))


def _copy_of(example: Example) -> Example:
    return tree_map_only(
        Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), example
    )


def _outline(function: Any) -> list[str]:
    """The graph without what may differ between examples."""
    graph = _C._jit_pass_canonicalize(function.inlined_graph, False)
    _C._jit_pass_erase_shape_information(graph)
    return graph.str(False).splitlines()


def _check(
    traced: Any,
    original: Callable[..., Any],
    retrace: Callable[[Example], Any],
    example: Example,
    tolerance: float,
) -> None:
    with warnings.catch_warnings(action="ignore", category=TracerWarning):
        again = retrace(_copy_of(example))
    if (first := _outline(traced)) != (second := _outline(again)):
        lines = difflib.unified_diff(first, second, "the trace", "the check", lineterm="")
        raise TracingCheckError("The graph depends on the example:\n" + "\n".join(lines))
    results = []
    for function in traced, original:
        args, kwargs = _copy_of(example)
        with rushlight.random.fork_rng():
            results.append(list(_leaves(function(*args, **kwargs))))
    for index, (ours, theirs) in enumerate(zip(*results, strict=True)):
        try:
            rushlight.testing.assert_close(
                ours, theirs, rtol=tolerance, atol=_margin(theirs, tolerance), equal_nan=True
            )
        except AssertionError as error:
            warn(f"Output {index + 1} of the trace differs from the function's: {error}")


def _margin(expected: Any, tolerance: float) -> float:
    """A plan rounds in its own way, by an amount that follows the largest values."""
    if not isinstance(expected, Tensor) or not expected.is_floating_point() or not expected.numel():
        return tolerance
    largest = expected.detach().to_dense().nan_to_num(0, 0, 0).abs().max().item()
    return max(tolerance, 4 * rushlight.finfo(expected.dtype).eps) * max(largest, 1)


@contextlib.contextmanager
def _buffers_restored(module: Module) -> Iterator[None]:
    """Checking runs the module three more times, which must not age its running statistics."""
    changing = [b for b in module.buffers() if module.training and not b.requires_grad]
    saved = [buffer.clone() for buffer in changing]
    yield
    for buffer, value in zip(changing, saved, strict=True):
        buffer.data.copy_(value)


def trace_module(
    mod: Module,
    inputs: dict[str, Any],
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: list[dict[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_inputs_is_kwarg: bool = False,
    _store_inputs: bool = True,
) -> Any:
    """Traces each method that `inputs` names. The result shares the module's tensors."""
    if not isinstance(mod, Module):
        raise AttributeError(f"trace_module: expected an nn.Module, not a {type(mod).__name__}")
    if not isinstance(inputs, dict):
        raise AttributeError("trace_module: expected a dict from methods' names to their inputs")

    def examples_from(given: dict[str, Any]) -> dict[str, Example]:
        return {name: _example_from(x, example_inputs_is_kwarg) for name, x in given.items()}

    examples = examples_from(inputs)
    checks = [] if not check_trace else [*map(examples_from, check_inputs or [inputs])]
    checks = [{name: _copy_of(x) for name, x in check.items()} for check in checks]
    traced = _trace_methods(mod, examples, strict)
    for name, example in (pair for check in checks for pair in check.items()):

        def retrace(example: Example, name: str = name) -> Any:
            return getattr(_trace_methods(mod, {name: example}, strict), name)

        original = mod if name == "forward" else getattr(mod, name)
        with _buffers_restored(mod):
            _check(getattr(traced, name), original, retrace, example, check_tolerance)
    return traced


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: list[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_kwarg_inputs: dict[str, Any] | None = None,
    _store_inputs: bool = True,
) -> Any:
    """Runs a function or a module on the example, and compiles the operators that it calls.

    Sizes stay run-time values. Branches and loops do not: use `script` for those.
    """
    if isinstance(func, RecursiveScriptModule | ScriptFunction):
        warnings.warn("trace: this is compiled already, and is returned as it is", stacklevel=2)
        return func
    if not callable(func):
        raise TypeError(f"trace: expected a function or module, got {type(func).__name__}")
    is_keywords = example_inputs is None
    inputs = example_kwarg_inputs if is_keywords else example_inputs
    if isinstance(owner := getattr(func, "__self__", None), Module):
        if func.__name__ != "forward":
            raise AttributeError("trace: for a method other than forward, use trace_module")
        func = owner
    if isinstance(func, Module):
        checks = check_inputs and [{"forward": check} for check in check_inputs]
        return trace_module(
            func,
            {"forward": inputs},
            None,
            check_trace,
            checks,
            check_tolerance,
            strict,
            example_inputs_is_kwarg=is_keywords,
        )
    given = (check_inputs or [inputs]) if check_trace else []
    examples = [_copy_of(_example_from(check, is_keywords)) for check in given]
    traced = _trace_function(func, _example_from(inputs, is_keywords), strict)
    for example in examples:
        _check(traced, func, lambda x: _trace_function(func, x, strict), example, check_tolerance)
    return traced


def _get_trace_graph(
    f: Callable[..., Any],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    strict: bool = True,
    _force_outplace: bool = False,
    return_inputs: bool = False,
) -> tuple[Any, ...]:
    """The graph and the result. The graph is flat: it takes the arguments' tensors and then the
    module's state, and returns the result's tensors."""
    args = args if isinstance(args, tuple) else (args,)
    inputs = _C._jit_flatten(args)[0]
    before = tuple(x.detach().clone() for x in inputs) if return_inputs else ()
    state = f.state_dict(keep_vars=True).values() if isinstance(f, Module) else ()
    recording = Recording(takes_weights=True)
    with recording.running():
        for tensor in *inputs, *{id(x): x for x in state if isinstance(x, Tensor)}.values():
            recording.add_input(tensor)
        result = f(*args, **(kwargs or {}))
        for tensor in _C._jit_flatten(result)[0]:
            recording.graph.registerOutput(recording.value_of(tensor))
    graph = _tidied(recording.graph)
    return (graph, result, before) if return_inputs else (graph, result)
