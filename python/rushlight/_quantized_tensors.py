"""The schemes of quantization, and quantized tensors as text and in pickles."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import rushlight
from rushlight import _C
from rushlight._C import Tensor

INTEGERS_OF = {_C.quint8: _C.uint8, _C.qint8: _C.int8, _C.qint32: _C.int32}


class qscheme:
    """How many scales a tensor has, and whether observers centre its range on zero."""

    __module__ = "rushlight"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


# In the order of PyTorch's numbers.
SCHEMES = (
    per_tensor_affine := qscheme("per_tensor_affine"),
    per_channel_affine := qscheme("per_channel_affine"),
    per_tensor_symmetric := qscheme("per_tensor_symmetric"),
    per_channel_symmetric := qscheme("per_channel_symmetric"),
    per_channel_affine_float_qparams := qscheme("per_channel_affine_float_qparams"),
)


def scheme_of(tensor: Tensor) -> qscheme:
    return SCHEMES[_C._VariableFunctions._qscheme(tensor)]


def _parameters_of(tensor: Tensor) -> dict[str, Any]:
    if scheme_of(tensor) is per_tensor_affine:
        return {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def printed_notes(tensor: Tensor) -> list[str]:
    notes = {"size": tuple(tensor.shape), "dtype": tensor.dtype}
    notes |= {"quantization_scheme": scheme_of(tensor), **_parameters_of(tensor)}
    return [f"{name}={value}" for name, value in notes.items()]


def pickled_arguments(tensor: Tensor) -> tuple[Any, ...]:
    """Those of `_utils._rebuild_qtensor`."""
    integers = tensor.int_repr()
    storage = rushlight.TypedStorage(wrap_storage=integers.untyped_storage(), dtype=tensor.dtype)
    parameters = scheme_of(tensor), *_parameters_of(tensor).values()
    return storage, 0, tuple(tensor.shape), integers.stride(), parameters, False, OrderedDict()


def with_parameters(integers: Tensor, parameters: tuple[Any, ...]) -> Tensor:
    scheme, scale, zero_point, *axis = parameters
    if scheme is per_tensor_affine:
        return _C._VariableFunctions._make_per_tensor_quantized_tensor(integers, scale, zero_point)
    if scheme not in (per_channel_affine, per_channel_affine_float_qparams):
        raise RuntimeError(f"a tensor cannot be quantized by the scheme {scheme}")
    # Older files hold lists.
    scales = rushlight.as_tensor(scale, dtype=_C.float64)
    return _C._VariableFunctions._make_per_channel_quantized_tensor(
        integers, scales, rushlight.as_tensor(zero_point), *axis
    )
