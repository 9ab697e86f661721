"""The graph's types, and the small functions around them, under their names in `torch._C`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._C import JitType, _graph


class _Kind(type):
    """Every type is a JitType. These classes make those of one kind, and recognise them."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, JitType) and instance.kind() == cls.__name__

    def __call__(cls: Any, *parts: Any) -> JitType:
        return cls.get(*parts)


def _kind(name: str, get: Any, **others: Any) -> Any:
    members = {key: staticmethod(value) for key, value in {"get": get, **others}.items()}
    return _Kind(name, (), members)


def _plain(name: str, text: str, **others: Any) -> Any:
    return _kind(name, lambda: JitType.parse(text), **others)


def _parser(text: str) -> Any:
    return lambda: JitType.parse(text)


AnyType = _plain("AnyType", "Any")
BoolType = _plain("BoolType", "bool")
ComplexType = _plain("ComplexType", "complex")
DeviceObjType = _plain("DeviceObjType", "Device")
FloatType = _plain("FloatType", "float")
IntType = _plain("IntType", "int")
NoneType = _plain("NoneType", "NoneType")
NumberType = _plain("NumberType", "Scalar")
StringType = _plain("StringType", "str")
TensorType = _plain(
    "TensorType", "Tensor", create_from_tensor=JitType.like, getInferred=_parser("Tensor")
)
ClassType = _kind("ClassType", JitType.object)
DictType = _kind("DictType", JitType.dict)
FutureType = _kind("FutureType", JitType.future)
ListType = _kind(
    "ListType",
    JitType.list,
    ofTensors=_parser("Tensor[]"),
    ofInts=_parser("int[]"),
    ofFloats=_parser("float[]"),
    ofBools=_parser("bool[]"),
    ofStrings=_parser("str[]"),
)
OptionalType = _kind("OptionalType", JitType.optional, ofTensor=_parser("Tensor?"))
TupleType = _kind("TupleType", JitType.tuple)
Type = JitType


@dataclass(frozen=True)
class InferredType:
    _type: JitType | None
    _reason: str = ""

    def success(self) -> bool:
        return self._type is not None

    def type(self) -> JitType:
        if self._type is None:
            raise RuntimeError(self._reason)
        return self._type

    def reason(self) -> str:
        return self._reason


def _jit_try_infer_type(value: Any) -> InferredType:
    try:
        type = _graph.infer_type(value)
    except TypeError as error:
        return InferredType(None, str(error))
    if isinstance(value, list | dict) and (not value or AnyType.get() in type.containedTypes()):
        return InferredType(None, "the items of a list or dict must be of one type, and tell which")
    return InferredType(type)


def _jit_assert_is_instance(value: Any, type: JitType) -> None:
    try:
        _graph.check_instance(value, type)
    except TypeError as error:
        raise RuntimeError(str(error)) from None


@dataclass(frozen=True)
class IODescriptor:
    """The nesting of some tensors: `Tensor` for each, within pairs of a type and its contents."""

    structure: Any


def _structure_of(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    if isinstance(value, dict):
        return dict, tuple((key, _structure_of(item, tensors)) for key, item in value.items())
    if isinstance(value, list | tuple):
        kind = list if isinstance(value, list) else tuple
        return kind, tuple(_structure_of(item, tensors) for item in value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise RuntimeError(
        f"only tuples, lists and dicts of tensors flatten, not a {type(value).__name__}"
    )


def _jit_flatten(value: Any) -> tuple[list[Tensor], IODescriptor]:
    tensors: list[Tensor] = []
    return tensors, IODescriptor(_structure_of(value, tensors))


def _built(structure: Any, tensors: Iterator[Tensor]) -> Any:
    if structure is Tensor:
        if (tensor := next(tensors, None)) is None:
            raise RuntimeError("there are too few tensors to unflatten")
        return tensor
    if not isinstance(structure, tuple):
        return structure
    kind, parts = structure
    if kind is dict:
        return {key: _built(part, tensors) for key, part in parts}
    return kind([_built(part, tensors) for part in parts])


def _jit_unflatten(tensors: Sequence[Tensor], descriptor: IODescriptor) -> Any:
    rest = iter(tensors)
    value = _built(descriptor.structure, rest)
    if next(rest, None) is not None:
        raise RuntimeError("there are too many tensors to unflatten")
    return value


def _jit_get_operation(qualified_name: str) -> tuple[Any, list[str]]:
    """A function that calls the operator, and the names of its overloads."""
    schemas = _C._jit_get_schemas_for_operator(qualified_name)
    if not schemas:
        return None, None  # type: ignore[return-value]

    def call(*args: Any, **kwargs: Any) -> Any:
        graph = _C.Graph()
        inputs = [graph.addInput("", _graph.infer_type(x)) for x in (*args, *kwargs.values())]
        keywords = dict(zip(kwargs, inputs[len(args) :], strict=True))
        graph.registerOutput(graph.insert(qualified_name, inputs[: len(args)], keywords))
        return _C.ScriptFunction(qualified_name, graph)(*args, *kwargs.values())

    return call, [schema.overload_name for schema in schemas]


def _jit_init() -> bool:
    """Loads the compiler now, rather than when it is first used."""
    return bool(rushlight.jit.script and _C._jit_get_schemas_for_operator("aten::add"))


def _jit_has_cpp_tests() -> bool:
    return False


def _jit_run_cpp_tests() -> None:
    raise NotImplementedError("_jit_run_cpp_tests: the C++ tests are a program of their own")
