"""One trace in progress: its graph, and the values that stand for Python's objects in it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._C import JitType, _graph

PACKAGE = os.path.dirname(rushlight.__file__) + os.sep

_thread = threading.local()


def current() -> Recording | None:
    return getattr(_thread, "recording", None) if _graph.is_tracing() else None


class Recording:
    """Records what this thread does inside `running()`.

    With a `module`, the graph is a method of it, and reads its parameters and buffers by name. Any
    other tensor that it did not compute becomes a constant.
    """

    def __init__(self, module: _C.ScriptModule | None = None, takes_weights: bool = False) -> None:
        self.graph = _C.Graph()
        # Whether an autograd.Function is recorded as the operators of its forward.
        self.opens_function: Callable[[type], bool] = lambda function: False
        self._tracer = _graph.Tracer(self.graph, PACKAGE)
        self._takes_weights = takes_weights
        self._holders: dict[Any, tuple[_C.ScriptModule, str]] = {}
        self._objects: dict[_C.ScriptModule, _C.Value] = {}
        if module is not None:
            self._objects[module] = self.graph.addInput("self", module._type())
            self._find_members(module)

    def _find_members(self, module: _C.ScriptModule) -> None:
        for name, _, role in module._attributes():
            member = module.getattr(name)
            if isinstance(member, Tensor):
                self._holders.setdefault(member._cdata, (module, name))
            elif role == "module" and member not in self._holders:
                self._holders[member] = module, name
                self._find_members(member)

    @contextmanager
    def running(self) -> Iterator[None]:
        outer, _thread.recording = getattr(_thread, "recording", None), self
        # A cast that autocast has cached would be a constant.
        was_caching = _C.is_autocast_cache_enabled()
        _C.set_autocast_cache_enabled(False)
        self._tracer.start(self._value_of_unknown)
        try:
            yield
        finally:
            self._tracer.stop()
            _C.set_autocast_cache_enabled(was_caching)
            _thread.recording = outer

    def add(self, kind: str, inputs: Sequence[_C.Value], *outputs: JitType) -> _C.Node:
        return self.graph.insertNode(self.graph.create(kind, inputs, outputs))

    def insert(self, operator: str, inputs: Sequence[Any]) -> _C.Value:
        self._tracer.mark_place()
        return self.graph.insert(operator, inputs)

    def _attribute(self, key: Any, type: JitType) -> _C.Value:
        holder, name = self._holders[key]
        node = self.add("prim::GetAttr", [self._value_of_object(holder)], type).s_("name", name)
        return node.output().setDebugName(name if not name.isdigit() else f"_{name}")

    def _value_of_object(self, module: _C.ScriptModule) -> _C.Value:
        if module not in self._objects:
            is_member = module in self._holders
            self._objects[module] = (
                self._attribute(module, module._type())
                if is_member
                else self.graph.insertConstant(module)
            )
        return self._objects[module]

    def _value_of_unknown(self, tensor: Tensor) -> _C.Value | None:
        if tensor._cdata in self._holders:
            return self._attribute(tensor._cdata, JitType.like(tensor))
        if tensor.requires_grad and not self._takes_weights:
            raise RuntimeError(
                "a tensor that requires grad cannot be a constant of a trace: make it a parameter "
                "of the traced module or an input, or detach it"
            )
        return None

    def value_of(self, given: Any, type: JitType | None = None) -> _C.Value:
        from rushlight.jit._numbers import is_traced, plain

        if isinstance(given, Tensor):
            return self._tracer.value_of(given)
        if isinstance(given, _C.ScriptModule):
            return self._value_of_object(given)
        if is_traced(given):
            wants_float = type is not None and type.kind() == "FloatType"
            return self.insert("aten::Float", [given._traced]) if wants_float else given._traced
        if not isinstance(given, tuple | list | dict):
            return self.graph.insertConstant(plain(given), type)
        if type is not None and type.kind() == "OptionalType":
            type = type.getElementType()
        if type is None or type.kind() == "AnyType":
            type = _graph.infer_type(given)
        parts = type.containedTypes()
        items = [x for pair in given.items() for x in pair] if isinstance(given, dict) else given
        inputs = [self.value_of(x, parts[i % len(parts)]) for i, x in enumerate(items)]
        return self.add(f"prim::{type.kind().removesuffix('Type')}Construct", inputs, type).output()

    def bind(self, given: Any, value: _C.Value) -> Any:
        """From now on `value` stands for what this returns: `given`, with its numbers traced."""
        from rushlight.jit._numbers import traced

        if isinstance(given, Tensor):
            self._tracer.bind(given, value)
            if value.type().kind() == "TensorType":
                value.setType(JitType.like(given))
        elif type(given) in (int, float):
            return traced(self, given, value)
        elif isinstance(given, dict):
            lookups = {key: self.insert("aten::__getitem__", [value, key]) for key in given}
            return {key: self.bind(item, lookups[key]) for key, item in given.items()}
        elif isinstance(given, tuple | list):
            kind = "prim::ListUnpack" if isinstance(given, list) else "prim::TupleUnpack"
            parts = self.add(kind, [value], *map(_graph.infer_type, given)).outputs()
            items = [self.bind(*pair) for pair in zip(given, parts, strict=True)]
            return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
        return given

    def add_input(self, example: Any, name: str = "") -> None:
        self.bind(example, self.graph.addInput(name, _graph.infer_type(example)))

    def add_call(self, function: _C.ScriptFunction, args: tuple[Any, ...], result: Any) -> Any:
        callee = function._source()
        pairs = zip(args, callee.inputs(), strict=True)
        inputs = [self.value_of(given, wanted.type().without_facts()) for given, wanted in pairs]
        owner = args[0] if args and isinstance(args[0], _C.ScriptModule) else None
        is_method = (
            owner is not None and owner in self._holders and owner._has_method(function.name)
        )
        self._tracer.mark_place()
        kind = "prim::CallMethod" if is_method else "prim::CallFunction"
        node = self.add(kind, inputs, next(callee.outputs()).type().without_facts())
        return self.bind(result, node.s_("name", function.name).g_("callee", callee).output())

    def add_fork(self, task: Callable[[], Any]) -> tuple[Any, _C.Value]:
        results = []

        def run() -> _C.Value:
            results.append(task())
            return self.value_of(results[0])

        future = self._tracer.fork(run)
        return results[0], future

    def add_python_call(
        self, function: Callable[..., Any], name: str, tensors: list[Tensor], result: Any
    ) -> Any:
        inputs = [self.value_of(tensor) for tensor in tensors]
        self._tracer.mark_place()
        node = self.add("prim::PythonOp", inputs, _graph.infer_type(result))
        return self.bind(result, node.s_("name", name).ival_("function", function).output())


class FunctionCall:
    """The `function` of the prim::PythonOp for an autograd.Function. It takes the tensors alone."""

    def __init__(self, function_class: Any, args: tuple[Any, ...]) -> None:
        from rushlight.jit._numbers import plain

        self.function_class = function_class
        # `Tensor` itself marks the places of the tensors.
        self.args = [Tensor if isinstance(given, Tensor) else plain(given) for given in args]

    def __call__(self, *tensors: Tensor) -> Any:
        rest = iter(tensors)
        return self.function_class.apply(*(next(rest) if x is Tensor else x for x in self.args))


def apply_function(function_class: Any, args: tuple[Any, ...]) -> Any:
    """Its backward is Python, so the trace has to call the Function itself."""
    recording = current()
    if recording is None or recording.opens_function(function_class):
        return function_class._apply(args)[1]
    call = FunctionCall(function_class, args)
    tensors = [given for given in args if isinstance(given, Tensor)]
    result = _graph.call_untraced(call, *tensors)
    return recording.add_python_call(call, function_class.__name__, tensors, result)
