"""The int8 layers. Their state dicts have PyTorch's keys."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight._C import _VariableFunctions as ops
from rushlight.nn import functional as F


def _blank_weight(*shape: int) -> Tensor:
    return rushlight.quantize_per_tensor(rushlight.zeros(shape).float(), 1.0, 0, rushlight.qint8)


class Quantized(nn.Module):
    """A module whose result has a `scale` and a `zero_point`, and whose state is no parameter."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.zero_point = 1.0, 0

    def _get_name(self) -> str:
        return f"Quantized{type(self).__name__}"

    def _entries(self) -> dict[str, Any]:
        return {
            "scale": rushlight.tensor(self.scale),
            "zero_point": rushlight.tensor(self.zero_point),
        }

    def _restore(self, entries: dict[str, Any]) -> None:
        self.scale, self.zero_point = float(entries["scale"]), int(entries["zero_point"])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: value for key, value in self._entries().items()})

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: Any, strict: bool, *problems: Any
    ) -> None:
        missing, unexpected, _ = problems
        keys = [prefix + key for key in self._entries()]
        unexpected += [key for key in state_dict if key.startswith(prefix) and key not in keys]
        missing += (lacking := [key for key in keys if key not in state_dict])
        if not lacking:
            self._restore({key.removeprefix(prefix): state_dict[key] for key in keys})

    def extra_repr(self) -> str:
        return f"scale={self.scale}, zero_point={self.zero_point}"


class Quantize(Quantized):
    def __init__(self, scale: float, zero_point: int, dtype: Any) -> None:
        super().__init__()
        self.scale, self.zero_point, self.dtype = float(scale), int(zero_point), dtype

    def _get_name(self) -> str:
        return "Quantize"

    def _entries(self) -> dict[str, Any]:
        return {key: value[None] for key, value in super()._entries().items()}

    def forward(self, x: Tensor) -> Tensor:
        return rushlight.quantize_per_tensor(x, self.scale, self.zero_point, self.dtype)


class DeQuantize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.dequantize()


class Weighted(Quantized):
    activation = "none"

    def __init__(self, shape: tuple[int, ...], has_bias: bool) -> None:
        super().__init__()
        self._weight = _blank_weight(*shape)
        self._bias = rushlight.zeros(shape[0]) if has_bias else None

    def weight(self) -> Tensor:
        return self._weight

    def bias(self) -> Tensor | None:
        return self._bias

    def set_weight_bias(self, w: Tensor, b: Tensor | None) -> None:
        if not w.is_quantized or w.shape != self._weight.shape:
            raise RuntimeError(f"expected a quantized weight of shape {tuple(self._weight.shape)}")
        self._weight, self._bias = w, None if b is None else b.detach().float()

    def _ending(self, x: Tensor) -> tuple[Any, ...]:
        if not x.is_quantized:
            raise NotImplementedError(
                f"a {self._get_name()} takes a quantized tensor: put a QuantStub before it"
            )
        return None, self.activation, self.scale, self.zero_point

    def _with_activation(self, name: str) -> str:
        return name + "ReLU" * (self.activation == "relu")

    def _get_name(self) -> str:
        return self._with_activation(super()._get_name())


class Linear(Weighted):
    def __init__(
        self, in_features: int, out_features: int, bias_: bool = True, dtype: Any = rushlight.qint8
    ) -> None:
        if dtype != rushlight.qint8:
            raise NotImplementedError(f"a quantized Linear has qint8 weights, not {dtype}")
        super().__init__((out_features, in_features), bias_)
        self.in_features, self.out_features = in_features, out_features

    def _entries(self) -> dict[str, Any]:
        return super()._entries() | {
            "_packed_params.dtype": rushlight.qint8,
            "_packed_params._packed_params": (self._weight, self._bias),
        }

    def _restore(self, entries: dict[str, Any]) -> None:
        super()._restore(entries)
        self.set_weight_bias(*entries["_packed_params._packed_params"])

    def forward(self, x: Tensor) -> Tensor:
        return ops._quantized_linear(x, self._weight, self._bias, *self._ending(x))

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, {super().extra_repr()}, qscheme={self._weight.qscheme()}"


class _Conv(Weighted):
    _float_class: Any
    _OPTIONS = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation")

    def __init__(self, *args: Any, **options: Any) -> None:
        model = self._float_class(*args, **options, device="meta")
        super().__init__(tuple(model.weight.shape), model.bias is not None)
        self.__dict__.update({name: getattr(model, name) for name in self._OPTIONS})
        self.groups, self.padding_mode = model.groups, model.padding_mode
        self._sides = model._reversed_padding_repeated_twice

    def _entries(self) -> dict[str, Any]:
        return {"weight": self._weight, "bias": self._bias} | super()._entries()

    def _restore(self, entries: dict[str, Any]) -> None:
        super()._restore(entries)
        self.set_weight_bias(entries["weight"], entries["bias"])

    def forward(self, x: Tensor) -> Tensor:
        ending, padding = self._ending(x), self._sides[::-2]
        if self.padding_mode != "zeros" or self._sides[::2] != self._sides[1::2]:
            mode = self.padding_mode.replace("zeros", "constant")
            x, padding = F.pad(x, self._sides, mode), [0] * len(padding)
        windows = self.stride, padding, self.dilation, self.groups
        return ops._quantized_convolution(x, self._weight, self._bias, *windows, *ending)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, stride={self.stride}, {super().extra_repr()}"


class Conv1d(_Conv):
    _float_class = nn.Conv1d


class Conv2d(_Conv):
    _float_class = nn.Conv2d


class Conv3d(_Conv):
    _float_class = nn.Conv3d


class Embedding(Weighted):
    """Gives float32 rows."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        super().__init__((num_embeddings, embedding_dim), False)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim

    def set_weight(self, w: Tensor) -> None:
        self.set_weight_bias(w, None)

    def _entries(self) -> dict[str, Any]:
        weight = self._weight
        return {"_packed_params.dtype": weight.dtype, "_packed_params._packed_weight": weight}

    def _restore(self, entries: dict[str, Any]) -> None:
        self.set_weight(entries["_packed_params._packed_weight"])

    def forward(self, indices: Tensor) -> Tensor:
        return rushlight.embedding(self._weight, indices)

    def extra_repr(self) -> str:
        sizes = f"num_embeddings={self.num_embeddings}, embedding_dim={self.embedding_dim}"
        return f"{sizes}, dtype={self._weight.dtype}, qscheme={self._weight.qscheme()}"


class FloatFunctional(nn.Module):
    """Arithmetic as methods of a module, so that an observer can see its results."""

    def __init__(self) -> None:
        super().__init__()
        self.activation_post_process: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        raise RuntimeError("call one of a FloatFunctional's methods, such as add, and not itself")

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x + y)

    def add_relu(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process((x + y).relu())

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x * y)

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x @ y)

    def cat(self, x: list[Tensor], dim: int = 0) -> Tensor:
        return self.activation_post_process(rushlight.cat(x, dim))

    add_scalar, mul_scalar = add, mul


class QFunctional(Quantized):
    """What a FloatFunctional becomes."""

    def _get_name(self) -> str:
        return "QFunctional"

    def _like(self, model: Tensor, values: Tensor) -> Tensor:
        return rushlight.quantize_per_tensor(values, self.scale, self.zero_point, model.dtype)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return ops._quantized_add(x, y, self.scale, self.zero_point)

    def add_relu(self, x: Tensor, y: Tensor) -> Tensor:
        return ops._quantized_add(x, y, self.scale, self.zero_point, True)

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return self._like(x, x.dequantize() * y.dequantize())

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return self._like(x, x.dequantize() @ y.dequantize())

    def cat(self, x: list[Tensor], dim: int = 0) -> Tensor:
        return self._like(x[0], rushlight.cat([part.dequantize() for part in x], dim))

    def add_scalar(self, x: Tensor, y: float) -> Tensor:
        return self._like(x, x.dequantize() + y)

    def mul_scalar(self, x: Tensor, y: float) -> Tensor:
        return self._like(x, x.dequantize() * y)
