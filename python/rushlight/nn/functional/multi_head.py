"""Multi-head attention: projections, heads and masks around scaled_dot_product_attention."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F

__all__ = ["multi_head_attention_forward"]

Triple = tuple[Tensor, Tensor, Tensor]


def _project(inputs: Triple, weight: Any, bias: Tensor | None) -> list[Tensor]:
    """`weight` is the three matrices, or one with them stacked."""
    query, key, value = inputs
    if isinstance(weight, Tensor):
        if query is key is value:
            return list(F.linear(query, weight, bias).chunk(3, -1))
        weight = weight.chunk(3)
    biases = (None, None, None) if bias is None else bias.chunk(3)
    return list(map(F.linear, inputs, weight, biases))


def _additive(mask: Tensor, dtype: Any) -> Tensor:
    """A boolean mask marks what may not be attended to; a floating one is added to the scores."""
    if mask.dtype == rushlight.bool:
        return rushlight.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"an attention mask must be boolean or floating, got {mask.dtype}")
    return mask


def _merge_masks(mask: Tensor | None, padding: Tensor | None, query: Tensor, keys: int) -> Any:
    """One additive mask that broadcasts to (batch, heads, queries, keys), or None."""
    batch, heads, queries, _ = query.shape
    if mask is not None:
        shapes = [(queries, keys), (batch * heads, queries, keys)]
        if mask.shape not in shapes:
            raise RuntimeError(f"attn_mask has shape {tuple(mask.shape)}, not one of {shapes}")
        mask = _additive(mask, query.dtype)
        mask = mask.unflatten(0, (batch, heads)) if mask.dim() == 3 else mask
    if padding is None:
        return mask
    if padding.shape != (batch, keys):
        raise AssertionError(f"key_padding_mask is {tuple(padding.shape)}, not {(batch, keys)}")
    padding = _additive(padding, query.dtype)[:, None, None]
    return padding if mask is None else mask + padding


def attend(
    inputs: Triple,
    heads: int,
    *,
    batch_first: bool,
    in_weight: Any,
    in_bias: Tensor | None,
    extra_keys: tuple[Any, Any, bool],
    masks: tuple[Tensor | None, Tensor | None, bool],
    dropout_p: float,
    need_weights: bool,
    average_weights: bool,
    static: tuple[Tensor | None, Tensor | None] = (None, None),
) -> tuple[Tensor, Tensor | None]:
    """Everything but the output projection. The result is laid out as the query is."""
    ranks = [x.dim() for x in inputs]
    if ranks not in ([2, 2, 2], [3, 3, 3]) or inputs[1].shape[:-1] != inputs[2].shape[:-1]:
        shapes = [tuple(x.shape) for x in inputs]
        raise AssertionError(f"attention: query, key and value do not fit together: {shapes}")
    batched = ranks[0] == 3
    mask, padding, is_causal = masks
    if is_causal and mask is None:
        raise RuntimeError("attention: is_causal only describes attn_mask, which is missing")

    def split_heads(x: Tensor, batch_first: bool = batch_first) -> Tensor:
        x = x.unflatten(-1, (heads, -1))
        if x.dim() == 3:
            return x.transpose(0, 1).unsqueeze(0)
        return x.transpose(1, 2) if batch_first else x.permute(1, 2, 0, 3)

    query, key, value = map(split_heads, _project(inputs, in_weight, in_bias))
    batch = query.shape[0]
    key, value = (
        x if s is None else s.unflatten(0, (batch, heads))
        for x, s in zip((key, value), static, strict=True)
    )
    keys = key.shape[2]
    bias_k, bias_v, add_zero = extra_keys
    extras = [] if bias_k is None else [(bias_k, bias_v)]
    if add_zero:
        extras.append((key.new_zeros(1, 1, heads * key.shape[3]),) * 2)
    for pair in extras:
        extra_key, extra_value = (
            split_heads(x.view(1, -1)).expand(batch, -1, -1, -1) for x in pair
        )
        key, value = rushlight.cat([key, extra_key], 2), rushlight.cat([value, extra_value], 2)

    # The hint lets the kernel skip half the scores, unless something else changes the mask.
    is_causal = is_causal and padding is None and not need_weights
    if padding is not None and not batched:
        padding = padding.unsqueeze(0)
    mask = None if is_causal else _merge_masks(mask, padding, query, keys)
    if mask is not None and extras:
        mask = F.pad(mask, (0, len(extras)))

    weights = None
    if need_weights:
        scores = query / query.shape[3] ** 0.5 @ key.mT
        weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
        mixed = weights @ value
        weights = weights.mean(1) if average_weights else weights
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal)
    mixed = mixed.transpose(1, 2) if batch_first or not batched else mixed.permute(2, 0, 1, 3)
    return (mixed if batched else mixed.squeeze(0)).flatten(-2), weights


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """nn.MultiheadAttention as a function, on inputs of shape (length, [batch,] features)."""
    width = query.shape[-1]
    if width != embed_dim_to_check or width % num_heads:
        wanted = f"{embed_dim_to_check} features in {num_heads} heads"
        raise AssertionError(f"attention: expected {wanted}, got {width} features")
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    output, weights = attend(
        (query, key, value),
        num_heads,
        batch_first=False,
        in_weight=separate if use_separate_proj_weight else in_proj_weight,
        in_bias=in_proj_bias,
        extra_keys=(bias_k, bias_v, add_zero_attn),
        masks=(attn_mask, key_padding_mask, is_causal),
        dropout_p=dropout_p if training else 0.0,
        need_weights=need_weights,
        average_weights=average_attn_weights,
        static=(static_k, static_v),
    )
    return F.linear(output, out_proj_weight, out_proj_bias), weights
