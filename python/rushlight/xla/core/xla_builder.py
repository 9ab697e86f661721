"""Writes computations with Python's operators and methods on symbolic arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.xla import _op_builder as ops
from rushlight.xla._op_builder import Shape, XlaBuilder, XlaComputation, XlaOp


class Type:
    PRED, U8, S8, S16, S32, S64 = "pred", "u8", "s8", "s16", "s32", "s64"
    F16, BF16, F32, F64, C64, C128 = "f16", "bf16", "f32", "f64", "c64", "c128"


def _method(opname: str, operands: str = "", arguments: str = "") -> Callable[..., Op]:
    """Takes the operands that follow `self`, and then the arguments, by position or by name."""
    names = [*operands.split(), *arguments.split()]

    def method(self: Op, *values: Any, **named: Any) -> Op:
        if len(values) > len(names):
            raise TypeError(f"{opname} takes at most {len(names)} arguments, not {len(values)}")
        named = dict(zip(names, values, strict=False), **named)
        if missing := set(operands.split()) - set(named):
            raise TypeError(f"{opname} needs the operands {sorted(missing)}")
        others = [self._beside(named.pop(name)) for name in operands.split()]
        return mkop(opname, [self, *others], **named)

    return method


def _reflected(opname: str) -> Callable[[Op, Any], Op]:
    return lambda self, other: mkop(opname, [self._beside(other), self])


class Op:
    """An array, or a tuple of them, in a computation that is being built."""

    def __init__(self, op: XlaOp) -> None:
        self.op = op

    def shape(self) -> Shape:
        return ops._xla_op_shape(self.op)

    def builder(self) -> XlaBuilder:
        return self.op.builder

    def build(self, name: str) -> XlaComputation:
        return ops._xla_op_build(name, self.op)

    def _beside(self, other: Any) -> Op:
        return other if isinstance(other, Op) else self.scalar_like(other)

    def __bool__(self) -> bool:
        raise TypeError("an Op has no value while it is being built: use select or mkconditional")

    __add__, __radd__ = _method("Add", "other"), _reflected("Add")
    __sub__, __rsub__ = _method("Sub", "other"), _reflected("Sub")
    __mul__, __rmul__ = _method("Mul", "other"), _reflected("Mul")
    __truediv__, __rtruediv__ = _method("Div", "other"), _reflected("Div")
    __pow__, __mod__ = _method("Pow", "other"), _method("Rem", "other")
    __matmul__ = _method("Dot", "other")
    __and__, __or__, __xor__ = (_method(name, "other") for name in ("And", "Or", "Xor"))
    __lshift__, __rshift__ = _method("ShiftLeft", "other"), _method("ShiftRight", "other")
    __eq__, __ne__ = _method("Eq", "other"), _method("Ne", "other")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = (_method(name, "other") for name in ("Lt", "Le", "Gt", "Ge"))
    __neg__, __invert__, __abs__ = _method("Neg"), _method("Not"), _method("Abs")

    abs, sign, floor, ceil = map(_method, "Abs Sign Floor Ceil".split())
    exp, expm1, log, log1p, sqrt, rsqrt = map(_method, "Exp Expm1 Log Log1p Sqrt Rsqrt".split())
    sin, cos, tan, asin, acos, atan = map(_method, "Sin Cos Tan Asin Acos Atan".split())
    sinh, cosh, tanh, asinh, acosh, atanh = map(_method, "Sinh Cosh Tanh Asinh Acosh Atanh".split())
    erf, erfc, erfinv, real, imag, conj = map(_method, "Erf Erfc Erfinv Real Imag Conj".split())
    max, min, atan2 = (_method(name, "other") for name in ("Max", "Min", "Atan2"))

    cast = _method("Convert", "", "to_type")
    bitcast = _method("BitcastConvert", "", "to_type")
    reshape = _method("Reshape", "", "sizes dimensions")
    broadcast = _method("Broadcast", "", "sizes")
    broadcast_in_dim = _method("BroadcastInDim", "", "sizes dimensions")
    transpose = _method("Transpose", "", "permutation")
    rev = _method("Rev", "", "dimensions")
    slice = _method("Slice", "", "start_indices limit_indices strides")
    slice_in_dim = _method("SliceInDim", "", "start_index limit_index dimno stride")
    pad = _method("Pad", "value", "config")
    reduce = _method("Reduce", "init_value", "computation dimensions")
    reduce_all = _method("ReduceAll", "init_value", "computation")
    get_tuple_element = _method("GetTupleElement", "", "index")
    get_dimension_size = _method("GetDimensionSize", "", "dimension")
    while_loop = _method("While", "", "condition_computation body_computation")
    conditional = _method(
        "Conditional", "true_operand false_operand", "true_computation false_computation"
    )
    conv = _method(
        "Conv",
        "kernel",
        "window_strides feature_group_count batch_group_count padding precision_config",
    )
    conv_with_general_padding = _method(
        "ConvWithGeneralPadding",
        "kernel",
        "window_strides padding feature_group_count batch_group_count precision_config",
    )

    def select(self, true_value: Op, false_value: Any) -> Op:
        return mkop("Select", [self, true_value, true_value._beside(false_value)])

    def clamp(self, min_value: Any, max_value: Any) -> Op:
        return mkop("Clamp", [self._beside(min_value), self, self._beside(max_value)])

    def _starts(self, start_indices: Sequence[Any]) -> list[Op]:
        builder = self.builder()
        return [i if isinstance(i, Op) else Op.scalar(builder, i, Type.S64) for i in start_indices]

    def dynamic_slice(self, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> Op:
        return mkop("DynamicSlice", [self, *self._starts(start_indices)], slice_sizes=slice_sizes)

    def dynamic_update_slice(self, update: Op, start_indices: Sequence[Any]) -> Op:
        return mkop("DynamicUpdateSlice", [self, update, *self._starts(start_indices)])

    def scalar_like(self, value: Any) -> Op:
        return Op.scalar(self.builder(), value, self.shape()["type"])

    def zeros_like(self) -> Op:
        return self.scalar_like(0).broadcast(self.shape()["sizes"])

    def ones_like(self) -> Op:
        return self.scalar_like(1).broadcast(self.shape()["sizes"])

    def mkconditional(
        self, ops: Sequence[Op], true_fn: Callable, false_fn: Callable, **kwargs: Any
    ) -> Op:
        """Each function takes the ops, and gives an Op or a tuple of them."""
        packed = Op.tuple(ops, self.builder())
        sides = (_on_items(function, packed, kwargs) for function in (true_fn, false_fn))
        return self.conditional(packed, packed, *sides)

    @classmethod
    def mkwhile(
        cls, ops: Sequence[Op], condition_fn: Callable, body_fn: Callable, **kwargs: Any
    ) -> Op:
        """Both functions take the ops. The body gives their next values; the loop, their last."""
        packed = cls.tuple(ops)
        return packed.while_loop(*(_on_items(f, packed, kwargs) for f in (condition_fn, body_fn)))

    @classmethod
    def constant(cls, builder: XlaBuilder, value: Tensor) -> Op:
        return mkleaf("Constant", builder, value=value)

    @classmethod
    def scalar(cls, builder: XlaBuilder, value: Any, dtype: str | None = None) -> Op:
        chosen = dtype and ops.dtype_named(dtype)
        return cls.constant(builder, rushlight.tensor(value, dtype=chosen, device="cpu"))

    @classmethod
    def zero(cls, builder: XlaBuilder, dtype: str | None = None) -> Op:
        return cls.scalar(builder, 0, dtype)

    @classmethod
    def one(cls, builder: XlaBuilder, dtype: str | None = None) -> Op:
        return cls.scalar(builder, 1, dtype)

    @classmethod
    def iota(cls, builder: XlaBuilder, shape: Shape, iota_dimension: int) -> Op:
        return mkleaf("Iota", builder, shape=shape, iota_dimension=iota_dimension)

    @classmethod
    def tuple(cls, ops: Sequence[Op], builder: XlaBuilder | None = None) -> Op:
        return mkop("Tuple", ops, builder=builder)

    @classmethod
    def concat_in_dim(cls, ops: Sequence[Op], dimension: int, builder: Any = None) -> Op:
        return mkop("ConcatInDim", ops, builder=builder, dimension=dimension)

    @classmethod
    def call(cls, computation: XlaComputation, ops: Sequence[Op], builder: Any = None) -> Op:
        return mkop("Call", ops, builder=builder, computation=computation)

    @classmethod
    def sort(
        cls,
        ops: Sequence[Op],
        comparator: XlaComputation,
        dimension: int | None = None,
        is_stable: bool | None = None,
    ) -> Op:
        return mkop("Sort", ops, comparator=comparator, dimension=dimension, is_stable=is_stable)

    @classmethod
    def map(
        cls, ops: Sequence[Op], computation: XlaComputation, dimensions: Any, builder: Any = None
    ) -> Op:
        return mkop("Map", ops, builder=builder, computation=computation, dimensions=dimensions)


def _on_items(function: Callable, packed: Op, kwargs: dict[str, Any]) -> XlaComputation:
    def unpacking(items: Op) -> Any:
        return function(*map(items.get_tuple_element, range(len(items.shape()))), **kwargs)

    return create_computation(getattr(function, "__name__", "body"), unpacking, [packed.shape()])


create_builder = XlaBuilder
computation_from_module_proto = ops._xla_op_computation_from_module_proto
get_computation_hlo = ops._xla_computation_text


def mkshape(dtype: str, sizes: Sequence[int], dynamic_dimensions: Any = None) -> Shape:
    dynamic = {} if dynamic_dimensions is None else {"dynamic_dimensions": [*dynamic_dimensions]}
    return {"type": str(dtype), "sizes": [*sizes], **dynamic}


def mkop(name: str, operands: Sequence[Op | XlaOp], builder: Any = None, **kwargs: Any) -> Op:
    plain = [operand.op if isinstance(operand, Op) else operand for operand in operands]
    if builder is None and not plain:
        raise ValueError(f"{name} has no operands, so it needs a builder")
    return Op(ops._xla_op_create(builder or plain[0].builder, name, plain, kwargs))


def mkleaf(name: str, builder: XlaBuilder, **kwargs: Any) -> Op:
    return mkop(name, [], builder, **kwargs)


def mkparam(builder: XlaBuilder, param_no: int, shape: Shape) -> Op:
    return Op(ops._xla_op_param(builder, param_no, shape))


def tensor_shape(tensor: Tensor | Sequence[Tensor], device: str = "") -> Shape:
    if isinstance(tensor, Tensor):
        return ops._xla_op_tensor_shape(tensor, device)
    return [tensor_shape(item, device) for item in tensor]


def create_computation(
    name: str, fn: Callable[..., Any], shapes: Sequence[Shape], **kwargs: Any
) -> XlaComputation:
    """Calls `fn` with a parameter of each shape. It gives an Op, or a tuple of them."""
    builder = XlaBuilder(name)
    root = fn(*(mkparam(builder, number, shape) for number, shape in enumerate(shapes)), **kwargs)
    return (root if isinstance(root, Op) else Op.tuple(root, builder)).build(name)
