"""Tensors' properties and methods, and calls of the operators, as Python's bindings take them."""

from __future__ import annotations

import functools
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight.jit._script import attributes, calls, conditions, iteration, types
from rushlight.jit._script.builder import has_operator, schemas_of
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError
from rushlight.jit._script.terms import Draft, Dynamic, Handler, Namespace
from rushlight.jit._script.types import TENSOR, Type

OperatorFunction = type(_C._VariableFunctions.add)
OperatorMethod = type(Tensor.add)

_PROPERTIES = {
    "H": "aten::matrix_H",
    "T": "aten::numpy_T",
    "imag": "aten::imag",
    "itemsize": "aten::element_size",
    "mH": "aten::adjoint",
    "mT": "aten::mT",
    "ndim": "aten::dim",
    "real": "aten::real",
    "shape": "aten::size",
}
_CASTS = {
    name: getattr(rushlight, dtype)
    for name, dtype in {
        "bfloat16": "bfloat16",
        "bool": "bool",
        "byte": "uint8",
        "cdouble": "complex128",
        "cfloat": "complex64",
        "char": "int8",
        "double": "float64",
        "float": "float32",
        "half": "float16",
        "int": "int32",
        "long": "int64",
        "short": "int16",
    }.items()
}
_SYNONYMS = {"ndimension": "dim", "nelement": "numel"}


def attribute(c: Compiler, tensor: Any, name: str) -> Any:
    if name == "tolist" and c.is_lenient:
        return Handler(lambda c: c.operator("prim::tolist", tensor))
    if name == "tolist":
        raise ScriptError("tolist needs its result declared, as in `items: List[int] = x.tolist()`")
    if not c.is_trusted:
        raise attributes.missing(c, tensor, name)
    if name in _PROPERTIES:
        return c.operator(_PROPERTIES[name], tensor)
    if name in _CASTS:
        return Handler(_cast, tensor, _CASTS[name])
    if name in _METHODS:
        return Handler(_METHODS[name], tensor)
    found = getattr(Tensor, name, None)
    if isinstance(found, OperatorMethod):
        return Handler(_call_method, tensor, name)
    if found is not None and not callable(found) and has_operator(f"prim::{name}"):
        return c.operator(f"prim::{name}", tensor)
    if callable(found):
        return calls.bound(found, tensor)
    if isinstance(found, bool):
        return found
    raise attributes.missing(c, tensor, name)


def takes_sizes(callee: Any) -> bool:
    """Whether `f(*sizes)` means `f(sizes)`."""
    is_method = isinstance(callee, Handler) and callee.function is _call_method
    return is_method or isinstance(callee, OperatorFunction)


def _call_method(c: Compiler, tensor: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    name = _SYNONYMS.get(name, name)
    if name == "view" and len(args) == 1 and _is_dtype(args[0]):
        return call_operator(c, name, tensor, dtype=args[0])
    if _has_receiver_second(name) and args:
        return call_operator(c, name, args[0], tensor, *args[1:], **kwargs)
    return call_operator(c, name, tensor, *args, **kwargs)


@functools.cache
def _has_receiver_second(name: str) -> bool:
    schemas = schemas_of(f"aten::{name}")
    return any([argument.name for argument in s.arguments[1:2]] == ["self"] for s in schemas[:1])


def _is_dtype(term: Any) -> bool:
    if isinstance(term, Dynamic):
        return term.value.node().kind() == "prim::dtype"
    return isinstance(term, rushlight.dtype)


def _as_argument(c: Compiler, term: Any) -> Any:
    """An operator keeps no list, so a draft can stay one; a tuple fits any kind of list."""
    if isinstance(term, iteration.Walk):
        return iteration.collect(c, term)
    if isinstance(term, Draft | list) and (contents := c.contents(term)) is not None:
        return tuple(contents)
    return term


def call_operator(c: Compiler, name: str, /, *args: Any, **kwargs: Any) -> Any:
    requires_grad = kwargs.pop("requires_grad", False) if name != "requires_grad_" else False
    keywords = {
        keyword: _as_argument(c, term)
        for keyword, term in kwargs.items()
        if term is not None or keyword != "out"
    }
    kind = name if "::" in name else f"aten::{name}"
    result = c.operator(kind, *(_as_argument(c, arg) for arg in args), **keywords)
    if name == "chunk" and c.is_lenient and isinstance(args[1], int):
        # The library cuts only what divides evenly.
        return tuple(iteration.unpack(c, result, args[1]))
    return _requiring_grad(c, result, requires_grad)


def _requiring_grad(c: Compiler, tensor: Any, requires_grad: Any) -> Any:
    if requires_grad is False:
        return tensor
    return c.operator("aten::requires_grad_", tensor, requires_grad)


def _cast(c: Compiler, tensor: Any, dtype: Any, memory_format: Any = None) -> Any:
    return c.operator("aten::to", tensor, dtype, memory_format=memory_format)


def to_list(c: Compiler, tensor: Any, type: Type) -> Any:
    rank, item = 0, type
    while item.kind == "List":
        rank, item = rank + 1, item.item
    if item not in types.NUMBERS[:4]:
        raise ScriptError(f"tolist cannot give a {type}")
    result = c.operator("prim::tolist", c.conform(tensor, TENSOR), rank, types.NUMBERS.index(item))
    return c.cast(result, type)


def from_data(
    c: Compiler,
    data: Any,
    dtype: Any = None,
    device: Any = None,
    requires_grad: Any = False,
    pin_memory: Any = False,
) -> Any:
    if c.type_of(data) == TENSOR:
        made = c.operator("aten::to", c.operator("aten::detach", data), device, dtype, copy=True)
    else:
        made = c.operator("aten::tensor", _as_argument(c, data), dtype=dtype, device=device)
    return _requiring_grad(c, made, requires_grad)


def as_tensor(c: Compiler, data: Any, dtype: Any = None, device: Any = None) -> Any:
    if c.type_of(data) == TENSOR:
        return c.operator("aten::to", data, device, dtype)
    return from_data(c, data, dtype, device)


def _new_tensor(
    c: Compiler, tensor: Any, data: Any, dtype: Any = None, device: Any = None, **options: Any
) -> Any:
    dtype = c.operator("prim::dtype", tensor) if dtype is None else dtype
    device = c.operator("prim::device", tensor) if device is None else device
    return from_data(c, data, dtype, device, **options)


def _type(c: Compiler, tensor: Any, dtype: Any) -> Any:
    from rushlight._legacy_types import dtype_named

    return _cast(c, tensor, dtype if isinstance(dtype, Dynamic) else dtype_named(dtype))


def gradients(
    c: Compiler, outputs: Any, inputs: Any, grad_outputs: Any = None, *more: Any, **options: Any
) -> Any:
    lists = ((x,) if c.type_of(x) == TENSOR else x for x in (outputs, inputs, grad_outputs))
    return call_operator(c, "grad", *lists, *more, **options)


def backward(c: Compiler, *args: Any, **kwargs: Any) -> None:
    call_operator(c, "backward", *args, **kwargs)


_METHODS: dict[str, Any] = {"backward": backward, "new_tensor": _new_tensor, "type": _type}


class GradMode(Namespace):
    """`no_grad` and its kin, as the context manager that a call of one has made."""

    def __init__(self, c: Compiler, enabled: Any, is_set_at_once: bool = False) -> None:
        self.enabled = conditions.truth(c, enabled)
        self.before: Any = None
        if is_set_at_once:
            self._enter(c)

    def is_static(self) -> bool:
        return False

    def _enter(self, c: Compiler) -> None:
        if self.before is None:
            self.before = c.operator("aten::is_grad_enabled")
            c.operator("aten::set_grad_enabled", self.enabled)

    def _exit(self, c: Compiler, *exception: Any) -> None:
        c.operator("aten::set_grad_enabled", self.before)
        self.before = None

    def attribute(self, compiler: Any, name: str) -> Any:
        if name not in ("__enter__", "__exit__"):
            raise attributes.missing(compiler, self, name)
        return Handler(self._enter if name == "__enter__" else self._exit)
