"""Sizes that stay run-time values in a trace, and the other calls that the extension hands over.

While a trace is recorded, a size is an `int` that also knows its value in the graph. Arithmetic on
it is recorded. What Python does with the bare number, such as a comparison or `range`, is not.
"""

from __future__ import annotations

import math
import operator
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rushlight import _C, Size, Tensor
from rushlight._C import _graph
from rushlight.jit._recording import PACKAGE, Recording, current


class TracerWarning(Warning):
    """A trace may not hold for other inputs."""


def warn(message: str) -> None:
    """Points at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TracerWarning, stacklevel=level)


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return frame is not None and not frame.f_code.co_filename.startswith(PACKAGE)


def warn_of_constant(what: str, source: str = "a tensor") -> None:
    warn(
        f"Converting {source} to {what} makes it a constant of the trace, which may then be wrong "
        "for other inputs"
    )


def warn_of_constructor(name: str, data: object) -> None:
    caller: Any = sys._getframe(3)
    while caller.f_code.co_filename.endswith(f"{os.sep}overrides.py"):
        caller = caller.f_back
    if not caller.f_code.co_filename.startswith(PACKAGE) and not _holds_variable(data):
        warn(
            f"The result of torch.{name} is a constant of the trace: it will be the same each time"
        )


def warn_of_new_data() -> None:
    if _is_called_by_user():
        warn("A trace does not record an assignment to `.data`: use `copy_`, or a new variable")


def is_traced(value: object) -> bool:
    recording = current()
    return isinstance(value, _Traced) and recording is not None and value._owner is recording.graph


def plain(number: Any) -> Any:
    if isinstance(number, TracedInt):
        return int.__int__(number)
    return float.__float__(number) if isinstance(number, TracedFloat) else number


def traced(recording: Recording, number: int | float, value: _C.Value) -> Any:
    made: Any = (TracedFloat if isinstance(number, float) else TracedInt)(number)
    made._traced, made._owner = value, recording.graph
    return made


def _record(kind: str, result: Any, *operands: Any) -> Any:
    recording = current()
    if recording is None or not any(map(is_traced, operands)) or isinstance(result, complex):
        return result
    inputs = [x._traced if is_traced(x) else plain(x) for x in operands]
    return traced(recording, result, recording.insert(kind, inputs))


def _binary(kind: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Any, other: Any, modulus: None = None) -> Any:
        if kind == "aten::mul" and isinstance(other, list | tuple):
            _escape("a number of repeats", int)(self)
        if not isinstance(other, int | float) or modulus is not None:
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        result = function(plain(a), plain(b))
        if kind == "aten::pow" and isinstance(result, float):
            a = _record("aten::Float", float(plain(a)), a)
        return _record(kind, result, a, b)

    return method


def _unary(kind: str, function: Callable[[Any], Any]) -> Any:
    return lambda self: _record(kind, function(plain(self)), self)


def _escape(what: str, function: Callable[..., Any], always: bool = False) -> Any:
    """The package's own tests of sizes are checks, or choose between equal ways."""

    def method(self: Any, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        if is_traced(self) and (always or _is_called_by_user()):
            warn_of_constant(what, "a size")
        return function(plain(self), *map(plain, others))

    return method


class _Traced:
    _traced: _C.Value
    _owner: _C.Graph

    # NumPy's scalars leave arithmetic to what has a priority above theirs, and arrays have 0.
    __array_priority__ = -1.0

    __neg__ = _unary("aten::neg", operator.neg)
    __abs__ = _unary("prim::abs", abs)
    __floor__ = _unary("aten::floor", math.floor)
    __ceil__ = _unary("aten::ceil", math.ceil)
    __trunc__ = _unary("aten::Int", math.trunc)
    __bool__ = _escape("a bool", bool)
    __int__ = _escape("a plain int", int, always=True)
    __float__ = _escape("a plain float", float, always=True)

    def __pos__(self) -> Any:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            return _escape("a rounded number", round, always=True)(self, digits)
        return math.trunc(_record("aten::round", float(round(plain(self))), self))

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(plain(self)), (plain(self),)

    def __getattr__(self, name: str) -> Any:
        """In PyTorch a traced size is a tensor, and code written for tracing may treat it so."""
        if name.startswith("_") or name in ("shape", "dtype") or not hasattr(Tensor, name):
            raise AttributeError(f"{type(plain(self)).__name__!r} object has no attribute {name!r}")
        return getattr(_C._tensor_from(self, None, "cpu", True), name)


for _name, _kind in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floordiv",
    "mod": "remainder",
    "pow": "pow",
}.items():
    setattr(_Traced, f"__{_name}__", _binary(f"aten::{_kind}", getattr(operator, _name)))
    setattr(_Traced, f"__r{_name}__", _binary(f"aten::{_kind}", getattr(operator, _name), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_Traced, f"__{_name}__", _escape("a bool", getattr(operator, _name)))


class TracedInt(_Traced, int):  # type: ignore[misc]
    __hash__ = int.__hash__


class TracedFloat(_Traced, float):  # type: ignore[misc]
    __hash__ = float.__hash__


for _name in ("and", "or", "xor", "lshift", "rshift"):
    for _prefix in ("", "r"):
        _method = _binary(f"aten::__{_name}__", getattr(operator, f"__{_name}__"), bool(_prefix))
        setattr(TracedInt, f"__{_prefix}{_name}__", _method)


def _ask(question: str, tensor: Tensor, *args: Any) -> Any:
    answer = _graph.call_untraced(getattr(_C.Tensor, question), tensor, *args)
    if (recording := current()) is None:
        return answer
    inputs = [recording.value_of(tensor), *map(plain, args)]
    return traced(recording, answer, recording.insert(f"aten::{question}", inputs))


def size(tensor: Tensor, dim: int | None = None) -> Any:
    if dim is not None:
        return _ask("size", tensor, dim)
    return Size([_ask("size", tensor, d) for d in range(tensor.dim())])


def stride(tensor: Tensor, dim: int | None = None) -> Any:
    if dim is not None:
        return _ask("stride", tensor, dim)
    return tuple(_ask("stride", tensor, d) for d in range(tensor.dim()))


def numel(tensor: Tensor) -> Any:
    return _ask("numel", tensor)


def _holds_variable(data: Any, depth: int = 0) -> bool:
    if isinstance(data, list | tuple) and depth < 8:
        return any(_holds_variable(item, depth + 1) for item in data)
    return is_traced(data) or isinstance(data, Tensor)


def _stacked(data: Any, dtype: _C.dtype) -> Tensor:
    if isinstance(data, Tensor):
        return data.detach().to(dtype, copy=True)
    if not _holds_variable(data):
        return _graph.call_untraced(_C._tensor_from, data, dtype, "cpu", True)
    if is_traced(data):
        return _C._VariableFunctions.full((), data, dtype=dtype)
    return _C._VariableFunctions.stack([_stacked(item, dtype) for item in data])


def tensor_from(data: Any, dtype: _C.dtype | None, device: _C.device) -> Tensor | None:
    """None for data that holds nothing of the trace, and so becomes a constant."""
    if not _holds_variable(data):
        return None
    dtype = _graph.call_untraced(_C._tensor_from, data, dtype, "cpu", True).dtype
    return _stacked(data, dtype).to(device)


def call_compiled(function: _C.ScriptFunction, args: tuple[Any, ...]) -> Any:
    """Its control flow stays what it is."""
    result = _graph.call_untraced(function, *args)
    recording = current()
    return result if recording is None else recording.add_call(function, args, result)
