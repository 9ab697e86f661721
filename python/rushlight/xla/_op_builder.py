"""Computations that are built op by op, under XLA's names for the operations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import _pjrt
from rushlight._C import _stablehlo as hlo
from rushlight.xla._pjrt import current_plugin

DTYPES = {
    "pred": rushlight.bool,
    "u8": rushlight.uint8,
    "s8": rushlight.int8,
    "s16": rushlight.int16,
    "s32": rushlight.int32,
    "s64": rushlight.int64,
    "f16": rushlight.float16,
    "bf16": rushlight.bfloat16,
    "f32": rushlight.float32,
    "f64": rushlight.float64,
    "c64": rushlight.complex64,
    "c128": rushlight.complex128,
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# An array of the builder, or a tuple of values. Shapes nest in the same way.
Value = Any
Shape = Any


class XlaBuilder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.native = hlo.Builder()
        self.native.full_precision = _pjrt.has_full_precision()
        self.parameters: dict[int, Value] = {}


class XlaOp:
    def __init__(self, builder: XlaBuilder, value: Value) -> None:
        self.builder, self.value = builder, value


class XlaComputation:
    """It is a built program, or else a compiled module. `results` is a model of their nesting."""

    def __init__(
        self, name: str, text: str, program: Any = None, results: Value = None, module: Any = None
    ) -> None:
        self.name, self.text, self.results = name, text, results
        self._program, self._module = program, module
        self._nodes: dict[str, Any] = {}

    def as_node(self, opname: str) -> Any:
        if self._module is None and opname not in self._nodes:
            self._nodes[opname] = _pjrt.Computation(opname, self._program)
        return self._module or self._nodes[opname]

    @property
    def program(self) -> Any:
        if self._program is None:
            raise NotImplementedError(f"{self.name} came as a module, so no op can call it")
        return self._program


def _flat(value: Value) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, tuple) else [value]


def _nested_like(model: Value, leaves: Iterable[Any]) -> Value:
    def take(part: Value, rest: Iterator[Any]) -> Value:
        return tuple(take(item, rest) for item in part) if isinstance(part, tuple) else next(rest)

    return take(model, iter(leaves))


def dtype_named(name: str) -> Any:
    if name not in DTYPES:
        raise ValueError(f"there is no type {name!r}: choose from {', '.join(DTYPES)}")
    return DTYPES[name]


def _parameter(builder: Any, shape: Shape) -> Value:
    if isinstance(shape, tuple | list):
        return tuple(_parameter(builder, item) for item in shape)
    if any(shape.get("dynamic_dimensions") or ()):
        raise NotImplementedError("a computation's shapes cannot have dynamic dimensions")
    return builder.parameter(shape["sizes"], dtype_named(shape["type"]))


def _shape_of(value: Value) -> Shape:
    if isinstance(value, tuple):
        return tuple(map(_shape_of, value))
    return {"type": TYPE_NAMES[value.dtype], "sizes": value.sizes}


# For each elementwise operation, StableHLO's name and the first letters of the types that it takes.
_BITS, _NUMBERS, _FLOATS, _INEXACT = "pus", "usfbc", "fb", "fbc"
_UNARY = {
    "Neg": ("negate", _NUMBERS),
    "Not": ("not", _BITS),
    "Floor": ("floor", _FLOATS),
    "Ceil": ("ceil", _FLOATS),
    "RoundNearestEven": ("round_nearest_even", _FLOATS),
    "Exp": ("exponential", _INEXACT),
    "Expm1": ("exponential_minus_one", _INEXACT),
    "Log": ("log", _INEXACT),
    "Log1p": ("log_plus_one", _INEXACT),
    "Sin": ("sine", _INEXACT),
    "Cos": ("cosine", _INEXACT),
    "Erfinv": ("chlo.erf_inv", _FLOATS),
    "ErfInv": ("chlo.erf_inv", _FLOATS),
    **{name: (name.lower(), _INEXACT) for name in "Sqrt Rsqrt Tan Tanh Logistic".split()},
    **{
        name: (f"chlo.{name.lower()}", _FLOATS)
        for name in "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Erf Erfc Lgamma Digamma".split()
    },
}
_BINARY = {
    "Add": ("add", "p" + _NUMBERS),
    "Sub": ("subtract", _NUMBERS),
    "Mul": ("multiply", "p" + _NUMBERS),
    "Div": ("divide", _NUMBERS),
    "Rem": ("remainder", "usfb"),
    "Pow": ("power", _NUMBERS),
    "Max": ("maximum", "pusfb"),
    "Min": ("minimum", "pusfb"),
    "Atan2": ("atan2", _FLOATS),
    "And": ("and", _BITS),
    "Or": ("or", _BITS),
    "Xor": ("xor", _BITS),
    "ShiftLeft": ("shift_left", "us"),
    "ShiftRightArithmetic": ("shift_right_arithmetic", "s"),
    "ShiftRightLogical": ("shift_right_logical", "u"),
}


def _check_type(x: Any, letters: str) -> None:
    if TYPE_NAMES[x.dtype][0] not in letters:
        raise TypeError(f"it does not take operands of {TYPE_NAMES[x.dtype]}")


def _aligned(a: Any, b: Any, broadcast_dimensions: Sequence[int] = ()) -> tuple[Any, Any]:
    """The dimensions say where those of the operand of lower rank go."""
    if len(a.sizes) < len(b.sizes):
        return _aligned(b, a, broadcast_dimensions)[::-1]
    if not broadcast_dimensions:
        return a, b
    sizes = [1] * len(a.sizes)
    for dim, size in zip(broadcast_dimensions, b.sizes, strict=True):
        sizes[dim] = size
    return a, hlo.spread(b, sizes, broadcast_dimensions)


class Operations:
    """Each method is an operation: its operands come by position and its arguments by name."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def find(self, name: str) -> Callable[..., Value]:
        def unary(x: Any) -> Any:
            _check_type(x, _UNARY[name][1])
            return hlo.unary(_UNARY[name][0], x)

        def binary(a: Any, b: Any, **placing: Any) -> Any:
            _check_type(a, _BINARY[name][1])
            return hlo.binary(_BINARY[name][0], *_aligned(a, b, **placing))

        def compare(a: Any, b: Any, **placing: Any) -> Any:
            _check_type(a, "pusfbc" if name in ("Eq", "Ne") else "pusfb")
            return hlo.compare(name.upper(), *_aligned(a, b, **placing))

        if name in _UNARY or name in _BINARY:
            return unary if name in _UNARY else binary
        if name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge"):
            return compare
        if name[:1].isupper() and hasattr(self, name):
            return getattr(self, name)
        raise NotImplementedError(f"the op builder has no operation {name!r}")

    def _like(self, x: Any, value: float) -> Any:
        return self.Constant(value=rushlight.tensor(value, dtype=x.dtype, device="cpu"))

    Abs, Real, Imag = staticmethod(hlo.abs), staticmethod(hlo.real), staticmethod(hlo.imag)

    def Complex(self, real: Any, imag: Any) -> Any:
        _check_type(real, "f")
        return hlo.complex(real, imag)

    def Conj(self, x: Any) -> Any:
        return (
            self.Complex(hlo.real(x), hlo.unary("negate", hlo.imag(x))) if x.dtype.is_complex else x
        )

    def Sign(self, x: Any) -> Any:
        zero, one = self._like(x, 0), self._like(x, 1)
        rest = hlo.where(self.find("Lt")(x, zero), self.find("Neg")(one), x)
        return hlo.where(hlo.compare("GT", x, zero), one, rest)

    def IsFinite(self, x: Any) -> Any:
        _check_type(x, _FLOATS)
        return hlo.compare("LT", hlo.abs(x), self._like(x, float("inf")))

    def ShiftRight(self, a: Any, b: Any) -> Any:
        is_signed = TYPE_NAMES[a.dtype].startswith("s")
        return self.find("ShiftRightArithmetic" if is_signed else "ShiftRightLogical")(a, b)

    def Clamp(self, low: Any, x: Any, high: Any) -> Any:
        return self.find("Min")(self.find("Max")(x, low), high)

    def Select(self, condition: Any, first: Value, second: Value) -> Value:
        pairs = zip(_flat(first), _flat(second), strict=True)
        return _nested_like(first, [hlo.where(condition, *pair) for pair in pairs])

    def Constant(self, *, value: Tensor) -> Any:
        return self._builder.constant(value.detach().cpu())

    def Iota(self, *, shape: Shape, iota_dimension: int) -> Any:
        counts = self._builder.iota(shape["sizes"], iota_dimension, rushlight.int64)
        return hlo.cast(counts, dtype_named(shape["type"]))

    def GetDimensionSize(self, x: Any, *, dimension: int) -> Any:
        return self.Constant(value=rushlight.tensor(x.sizes[dimension], dtype=rushlight.int32))

    def Convert(self, x: Any, *, to_type: str) -> Any:
        return hlo.cast(x, dtype_named(to_type))

    def BitcastConvert(self, x: Any, *, to_type: str) -> Any:
        if {TYPE_NAMES[x.dtype][0], to_type[0]} & set("pc"):
            raise TypeError("it takes and gives only integers and real numbers")
        return hlo.bitcast(x, dtype_named(to_type))

    def Broadcast(self, x: Any, *, sizes: Sequence[int]) -> Any:
        """The sizes go before those of the operand."""
        whole = [*sizes, *x.sizes]
        return hlo.spread(x, whole, [*range(len(sizes), len(whole))])

    def BroadcastInDim(self, x: Any, *, sizes: Sequence[int], dimensions: Sequence[int]) -> Any:
        return hlo.spread(x, sizes, dimensions)

    def Reshape(self, x: Any, *, sizes: Sequence[int], dimensions: Any = None) -> Any:
        return hlo.reshape(x if dimensions is None else hlo.permute(x, dimensions), sizes)

    def Transpose(self, x: Any, *, permutation: Sequence[int]) -> Any:
        return hlo.permute(x, permutation)

    def Rev(self, x: Any, *, dimensions: Sequence[int]) -> Any:
        return hlo.flip(x, dimensions)

    def Slice(self, x: Any, *, start_indices: Any, limit_indices: Any, strides: Any = None) -> Any:
        return hlo.slice(x, start_indices, limit_indices, strides or [1] * len(x.sizes))

    def SliceInDim(
        self, x: Any, *, start_index: int, limit_index: int, dimno: int, stride: int = 1
    ) -> Any:
        starts, limits, strides = [0] * len(x.sizes), x.sizes, [1] * len(x.sizes)
        starts[dimno], limits[dimno], strides[dimno] = start_index, limit_index, stride
        return hlo.slice(x, starts, limits, strides)

    def DynamicSlice(self, x: Any, *starts: Any, slice_sizes: Sequence[int]) -> Any:
        return hlo.dynamic_slice(x, starts, slice_sizes)

    def DynamicUpdateSlice(self, x: Any, update: Any, *starts: Any) -> Any:
        return hlo.update_slice(x, update, starts)

    def ConcatInDim(self, *parts: Any, dimension: int) -> Any:
        return hlo.cat(parts, dimension)

    def Pad(self, x: Any, value: Any, *, config: Sequence[Sequence[int]]) -> Any:
        """Each dimension has its padding before, after and between the elements."""
        return hlo.pad(x, value, *([amounts[i] for amounts in config] for i in range(3)))

    def Dot(self, a: Any, b: Any, *, precision_config: Any = None) -> Any:
        _check_type(a, _NUMBERS)
        if not {len(a.sizes), len(b.sizes)} <= {1, 2}:
            raise ValueError(f"it takes vectors and matrices, not shapes {a.sizes} and {b.sizes}")
        return hlo.dot(a, b, [-1], [0], [], [])

    def Conv(self, x: Any, kernel: Any, *, padding: str = "valid", **arguments: Any) -> Any:
        if padding not in ("valid", "same"):
            raise ValueError(f'the padding must be "valid" or "same", not {padding!r}')
        axes = zip(x.sizes[2:], kernel.sizes[2:], arguments["window_strides"], strict=True)
        totals = [max(taps - 1 - (size - 1) % stride, 0) for size, taps, stride in axes]
        pairs = [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in totals]
        return self.ConvWithGeneralPadding(x, kernel, padding=pairs, **arguments)

    def ConvWithGeneralPadding(
        self,
        x: Any,
        kernel: Any,
        *,
        window_strides: Sequence[int],
        padding: Sequence[Sequence[int]],
        feature_group_count: int = 1,
        batch_group_count: int = 1,
        precision_config: Any = None,
    ) -> Any:
        _check_type(x, _NUMBERS)
        if batch_group_count != 1:
            raise NotImplementedError("a convolution's batch_group_count must be 1")
        before, after = ([pair[i] for pair in padding] for i in range(2))
        return hlo.convolve(x, kernel, window_strides, before, after, feature_group_count)

    def Tuple(self, *items: Value) -> Value:
        return items

    def GetTupleElement(self, items: Value, *, index: int) -> Value:
        if not isinstance(items, tuple):
            raise TypeError("its operand is not a tuple")
        return items[index]

    def Reduce(self, *operands: Any, computation: XlaComputation, dimensions: Any) -> Value:
        """The operands are the arrays, and then an initial value for each."""
        half = len(operands) // 2
        results = hlo.reduce(operands[:half], operands[half:], dimensions, computation.program)
        return _one_or_tuple(results)

    def ReduceAll(self, x: Any, initial: Any, *, computation: XlaComputation) -> Any:
        return self.Reduce(x, initial, computation=computation, dimensions=[*range(len(x.sizes))])

    def Map(self, *operands: Any, computation: XlaComputation, dimensions: Any = None) -> Any:
        if dimensions is not None and [*dimensions] != [*range(len(operands[0].sizes))]:
            raise ValueError(f"it maps over all dimensions, not over {dimensions}")
        return hlo.map(operands, computation.program)

    def Sort(
        self,
        *operands: Any,
        comparator: XlaComputation,
        dimension: int = -1,
        is_stable: bool = True,
    ) -> Value:
        return _one_or_tuple(hlo.sort(operands, dimension, comparator.program))

    def Call(self, *operands: Value, computation: XlaComputation) -> Value:
        results = self._builder.call(computation.program, _flat(operands))
        return _nested_like(computation.results, results)

    def Conditional(
        self,
        condition: Any,
        if_true: Value,
        if_false: Value,
        *,
        true_computation: XlaComputation,
        false_computation: XlaComputation,
    ) -> Value:
        sides = true_computation.program, _flat(if_true), false_computation.program, _flat(if_false)
        return _nested_like(true_computation.results, hlo.branch(condition, *sides))

    def While(
        self,
        state: Value,
        *,
        condition_computation: XlaComputation,
        body_computation: XlaComputation,
    ) -> Value:
        programs = condition_computation.program, body_computation.program
        return _nested_like(state, hlo.loop(_flat(state), *programs))


def _one_or_tuple(results: list[Any]) -> Value:
    return results[0] if len(results) == 1 else tuple(results)


_xla_op_create_builder = XlaBuilder


def _xla_op_param(builder: XlaBuilder, number: int, shape: Shape) -> XlaOp:
    if number in builder.parameters:
        raise ValueError(f"{builder.name} has a parameter {number} already")
    builder.parameters[number] = _parameter(builder.native, shape)
    return XlaOp(builder, builder.parameters[number])


def _xla_op_create(
    builder: XlaBuilder, opname: str, operands: Sequence[XlaOp], args: Mapping[str, Any]
) -> XlaOp:
    if any(operand.builder is not builder for operand in operands):
        raise ValueError(f"{opname}: an operand comes from another builder than {builder.name}")
    operation = Operations(builder.native).find(opname)
    given = {name: value for name, value in args.items() if value is not None}
    try:
        return XlaOp(builder, operation(*(operand.value for operand in operands), **given))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise type(error)(f"{opname}: {error}") from None


def _xla_op_build(name: str, root: XlaOp) -> XlaComputation:
    parameters = root.builder.parameters
    for number in range(len(parameters)):
        if number not in parameters:
            raise ValueError(f"{name} has the parameters {sorted(parameters)}, but not {number}")
    inputs = _flat(tuple(parameters[number] for number in range(len(parameters))))
    program = root.builder.native.finish(inputs, _flat(root.value))
    results = _nested_like(root.value, itertools.repeat(None))
    return XlaComputation(name, program.text(), program, results)


def _xla_op_shape(op: XlaOp) -> Shape:
    return _shape_of(op.value)


def _xla_op_tensor_shape(tensor: Tensor, device: str = "") -> Shape:
    return {"type": TYPE_NAMES[tensor.dtype], "sizes": [*tensor.shape]}


def _xla_op_builder(op: XlaOp) -> XlaBuilder:
    return op.builder


def _xla_computation_text(computation: XlaComputation) -> str:
    return computation.text


def _xla_op_computation_from_module_proto(name: str, module: bytes | str) -> XlaComputation:
    code = module.encode() if isinstance(module, str) else bytes(module)
    compiled = current_plugin().compile(name, code)
    text = code.decode(errors="replace")
    is_text = "".join(text.split()).isprintable()
    return XlaComputation(name, text if is_text else compiled.describe(), module=compiled)


def _xla_user_computation(
    opname: str, inputs: Sequence[Tensor], computation: XlaComputation
) -> list[Tensor]:
    device = inputs[0].device if inputs else rushlight.device("xla")
    return computation.as_node(opname).record(list(inputs), device)
