"""The operators that PyTorch's archives name, and that Rushlight lacks or spells otherwise.

The replacements never run: the script compiler inlines them. In an archive a dtype, a
layout and a memory format are numbers, as they are in any graph.
"""

from __future__ import annotations

import ast
import functools
import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.jit._script import calls, intrinsics, operators, text, types
from rushlight.jit._script.builder import has_operator
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.source import ScriptError, UnsupportedError, definition_of
from rushlight.nn.functional.multi_head import attend

# Other names for an operator, with the same arguments.
_SPELLINGS = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_conj": "conj",
    "_index_put_impl_": "index_put_",
    "_local_scalar_dense": "item",
    "_unsafe_index": "index",
    "_unsafe_view": "view",
    "lift_fresh": "alias",
    "mH": "adjoint",
    "nll_loss2d": "nll_loss",
    "nll_loss_nd": "nll_loss",
    "__iand__": "bitwise_and_",
    "__ior__": "bitwise_or_",
    "__ixor__": "bitwise_xor_",
    "__ilshift__": "bitwise_left_shift_",
    "__irshift__": "bitwise_right_shift_",
}
# What always has one answer here.
_ANSWERS = {
    "aten::is_autocast_cpu_enabled": False,
    "aten::is_autocast_enabled": False,
    "aten::is_scripting": True,
    "aten::has_torch_function": False,
    # This keeps a transformer's encoder off the path that needs nested tensors.
    "aten::_nested_tensor_from_mask_left_aligned": False,
    "aten::_assert_tensor_metadata": None,
    **dict.fromkeys((f"prim::is_{x}" for x in "mkldnn mps nested xla xpu".split()), False),
}


def _resized(
    filter: str, antialias: bool, input: Tensor, size: Any, corners: Any, scales: Any
) -> Tensor:
    """`scales` holds one list, or a number for each dimension; any of them may be None."""
    factors = scales[0] if len(scales) == 1 and not isinstance(scales[0], float) else scales
    if factors is scales and (not scales or any(scale is None for scale in scales)):
        factors = None
    if size is not None:
        sizes = list(size)
    else:
        sizes = [math.floor(input.size(d) * factor) for d, factor in enumerate(factors, 2)]
    return ops._interpolate(
        input, input.shape[2:], sizes, factors, filter, corners, antialias, False
    )


def _nearest(filter: str) -> Any:
    return lambda input, size, *scales: _resized(filter, False, input, size, False, scales)


def _filtered(filter: str, antialias: bool = False) -> Any:
    return lambda x, size, corners, *scales: _resized(filter, antialias, x, size, corners, scales)


def _padded(mode: str) -> Any:
    return lambda input, padding: ops.pad(input, padding, mode)


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = options[:6]
    if not transposed and len(stride) == len(padding) == len(dilation) == 2:
        return ops.conv2d(x, weight, bias, stride, padding, dilation, groups)
    return ops.convolution(
        x, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    )


def _convolution_mode(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    convolve: Any = (
        ops.conv1d if weight.dim() == 3 else ops.conv2d if weight.dim() == 4 else ops.conv3d
    )
    return convolve(x, weight, *options)


def _to(
    x: Tensor, dtype: Any = None, layout: Any = None, device: Any = None, **options: Any
) -> Tensor:
    copy, memory_format = options.get("copy", False), options.get("memory_format")
    return x.to(device, dtype, copy=copy, memory_format=memory_format)


def _norm(
    x: Tensor, p: Any = None, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return ops.linalg_vector_norm(x, 2 if p is None else p, dim, keepdim, dtype=dtype)


def _broadcast_sizes(a: list[int], b: list[int]) -> Any:
    return ops.broadcast_tensors([ops.empty(()).expand(a), ops.empty(()).expand(b)])[0].shape


def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> Tensor:
    return direction * (length / ops.norm_except_dim(direction, 2, dim))


def _tensor(
    data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    return rushlight.tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)


def _pack_padded(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    packed = rushlight.nn.utils.rnn.pack_padded_sequence(input, lengths, batch_first)
    return packed.data, packed.batch_sizes


def _pad_packed(data: Tensor, sizes: Tensor, batch_first: bool, filler: Any, length: int) -> Any:
    rnn = rushlight.nn.utils.rnn
    packed = rnn.PackedSequence(data, sizes, None, None)
    return rnn.pad_packed_sequence(packed, batch_first, filler, max(length, len(sizes)))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: Any = None,
) -> Any:
    """A mask of type 1 marks padding; the others mark pairs of positions. Non-zero means hidden."""
    pairs = padding = None
    if mask is not None and mask_type == 1:
        padding = mask != 0
    elif mask is not None:
        pairs = (mask != 0).flatten(0, 1) if mask.dim() == 4 else mask != 0
    mixed, weights = attend(
        (query, key, value),
        heads,
        batch_first=True,
        in_weight=weight,
        in_bias=bias,
        extra_keys=(None, None, False),
        masks=(pairs, padding, False),
        dropout_p=0.0,
        need_weights=need_weights,
        average_weights=average,
    )
    return ops.linear(mixed, out_weight, out_bias), query.new_empty(
        0
    ) if weights is None else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attended(x: Tensor) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, True, mask_type)[0]  # type: ignore[call-arg]

    def fed(x: Tensor) -> Any:
        hidden = ops.linear(x, *rest[11:13])
        return ops.linear(ops.gelu(hidden) if use_gelu else hidden.relu(), *rest[13:15])

    for branch, (scale, shift) in (attended, rest[7:9]), (fed, rest[9:11]):
        if norm_first:
            x = x + branch(ops.layer_norm(x, [width], scale, shift, eps))
        else:
            x = ops.layer_norm(x + branch(x), [width], scale, shift, eps)
    return x


# Each is tried where Rushlight has no operator of the name, or none that takes the arguments.
_REPLACEMENTS: dict[str, Any] = {
    **{f"upsample_nearest{n}d": _nearest("nearest") for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": _nearest("nearest-exact") for n in (1, 2, 3)},
    **{f"reflection_pad{n}d": _padded("reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": _padded("replicate") for n in (1, 2, 3)},
    "upsample_linear1d": _filtered("linear"),
    "upsample_bilinear2d": _filtered("linear"),
    "upsample_trilinear3d": _filtered("linear"),
    "upsample_bicubic2d": _filtered("cubic"),
    "_upsample_bilinear2d_aa": _filtered("linear", True),
    "_upsample_bicubic2d_aa": _filtered("cubic", True),
    "_upsample_lanczos2d_aa": _filtered("lanczos", True),
    "_add_relu": lambda a, b, alpha=1: ops.add(a, b, alpha=alpha).relu(),
    "_add_relu_": lambda a, b, alpha=1: a.add_(b, alpha=alpha).relu_(),
    "_convolution": _convolution,
    "_convolution_mode": _convolution_mode,
    "_dim_arange": lambda like, dim: ops.arange(like.size(dim)),
    "_native_multi_head_attention": _attention,
    "_no_grad_embedding_renorm_": lambda x, *options: ops.embedding_renorm_(x.detach(), *options),
    "_pack_padded_sequence": _pack_padded,
    "_pad_circular": _padded("circular"),
    "_pad_packed_sequence": _pad_packed,
    "_shape_as_tensor": lambda x: rushlight.tensor(x.shape, dtype=rushlight.int64),
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_weight_norm": _weight_norm,
    "add": lambda a, b, alpha: ops.add(a, b, alpha=alpha),
    "add_": lambda a, b, alpha: a.add_(b, alpha=alpha),
    "as_tensor": lambda data, **options: rushlight.as_tensor(data, **options),
    "cpu": lambda x: x.to("cpu"),
    "degrees": lambda x: math.degrees(x),
    "radians": lambda x: math.radians(x),
    "_infer_size": _broadcast_sizes,
    "broadcast_shapes": _broadcast_sizes,
    "dict": lambda: {},
    "einsum": lambda equation, operands, path: ops.einsum(equation, operands),
    "is_same_size": lambda a, b: a.shape == b.shape,
    "meshgrid": lambda tensors: ops.meshgrid(tensors, indexing="ij"),
    "nonzero_numpy": lambda x: x.nonzero(as_tuple=True),
    "norm": _norm,
    "pad_sequence": lambda *arguments: rushlight.nn.utils.rnn.pad_sequence(*arguments),
    "sub": lambda a, b, alpha: ops.sub(a, b, alpha=alpha),
    "sub_": lambda a, b, alpha: a.sub_(b, alpha=alpha),
    "tensor": _tensor,
    "to": _to,
}
_COMPARISONS = {"aten::eq": ast.Eq, "aten::ne": ast.NotEq, "aten::__is__": ast.Is}
_COMPARISONS |= {"aten::__isnot__": ast.IsNot}


def _raise(c: Compiler, message: Any = "", name: Any = None) -> None:
    c.throw(message, name or "builtins.Exception")


def _call_exactly(c: Compiler, kind: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function of numbers must not pass for the operator of tensors that has its name."""
    result = c.operator(kind, *args, **kwargs)
    is_of_numbers = all(c.type_of(arg) in types.NUMBERS for arg in args)
    is_tensor = c.type_of(result) == types.TENSOR
    if is_of_numbers and is_tensor and "(Tensor self" in result.value.node().schema():
        raise ScriptError(f"the archive needs {kind} of numbers, which Rushlight lacks")
    return result


def call_saved_operator(c: Compiler, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    namespace, _, name = kind.partition("::")
    # The replacements are trusted with Python's objects, so they must get nothing but data.
    for term in (*args, *kwargs.values()):
        c.required_type(term)
    if kind in _ANSWERS:
        return _ANSWERS[kind]
    if kind == "prim::RaiseException":
        return calls.invoke(c, _raise, name, args, kwargs)
    if kind in ("aten::_unwrap_optional", "prim::unchecked_unwrap_optional"):
        return calls.invoke(c, intrinsics.unwrap_optional, name, args, kwargs)
    if kind == "aten::percentFormat" and args:
        return text.percent_format(c, args[0], args[1] if len(args) == 2 else args[1:])
    if kind in _COMPARISONS and len(args) == 2:
        return operators.compare(c, _COMPARISONS[kind], *args)
    if kind == "aten::pow" and [*map(c.type_of, args)] == [types.INT] * 2:
        args = c.conform(args[0], types.FLOAT), args[1]  # TorchScript's power is a float.
    if kind == "prim::abs" and types.TENSOR in map(c.type_of, args):
        kind = "aten::abs"
    if namespace == "aten" and name in _SPELLINGS:
        kind = f"aten::{_SPELLINGS[name]}"
    replacement = _REPLACEMENTS.get(name) if namespace == "aten" else None
    # What a program has registered is Python of its own, which a file may not choose to call.
    if namespace not in ("aten", "prim") or not (replacement or has_operator(kind)):
        raise UnsupportedError(f"the archive needs the operator {kind}, which Rushlight lacks")
    attempts = [functools.partial(_call_exactly, c, kind)] * has_operator(kind)
    if replacement:
        attempts.append(functools.partial(calls.inline, c, definition_of(replacement)))
    causes = []
    for attempt in attempts:
        try:
            return attempt(args, kwargs)
        except ScriptError as error:
            causes.append(error.cause)
    raise UnsupportedError(causes[0])
