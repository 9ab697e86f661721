"""Multi-head attention as a layer, which the activation module exports as PyTorch does."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.multi_head import attend
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from rushlight.nn.modules.utils import Layer, new_parameter


class MultiheadAttention(Layer):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(embed_dim=embed_dim, num_heads=num_heads, dropout=dropout)
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"both {embed_dim=} and {num_heads=} must be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"{embed_dim=} is not divisible by {num_heads=}")
        self.head_dim = embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first
        packed = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in [
            ("in_proj_weight", (3 * embed_dim, embed_dim), packed),
            ("q_proj_weight", (embed_dim, embed_dim), not packed),
            ("k_proj_weight", (embed_dim, self.kdim), not packed),
            ("v_proj_weight", (embed_dim, self.vdim), not packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ]:
            self.register_parameter(name, new_parameter(shape, device, dtype, wanted))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for fill, tensors in [
            (init.xavier_uniform_, (self.in_proj_weight, *separate)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ]:
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        packed, separate = (
            self.in_proj_weight,
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
        )
        output, weights = attend(
            (query, key, value),
            self.num_heads,
            batch_first=self.batch_first,
            in_weight=packed if self._qkv_same_embed_dim else separate,
            in_bias=self.in_proj_bias,
            extra_keys=(self.bias_k, self.bias_v, self.add_zero_attn),
            masks=(attn_mask, key_padding_mask, is_causal),
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
            average_weights=average_attn_weights,
        )
        return F.linear(output, self.out_proj.weight, self.out_proj.bias), weights
