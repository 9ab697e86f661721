"""Looking up rows of a table, alone or in bags."""

import warnings

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

__all__ = ["embedding", "embedding_bag"]

_BAG_MODES = ("sum", "mean", "max")


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = -1
    if padding_idx is not None:
        rows = weight.size(0)
        if padding_idx and not -rows <= padding_idx < rows:
            raise AssertionError(
                f"embedding: padding_idx {padding_idx} is out of range for {rows} rows"
            )
        padding = padding_idx + rows if padding_idx < 0 else padding_idx
    if max_norm is not None:
        ops.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    return ops.embedding(weight, input, padding, scale_grad_by_freq, sparse)


def _check_bag_options(
    mode: str, is_weighted: bool, scale_grad_by_freq: bool, sparse: bool
) -> None:
    if mode not in _BAG_MODES:
        raise ValueError(f"embedding_bag: expected a mode among {_BAG_MODES}, but got {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError(
            "embedding_bag: the mode 'max' allows neither scale_grad_by_freq nor sparse"
        )
    if is_weighted and mode != "sum":
        raise NotImplementedError(
            f"embedding_bag: per_sample_weights need the mode 'sum', but got {mode!r}"
        )


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if input.is_floating_point() and not weight.is_floating_point():
        warnings.warn("embedding_bag: the indices now go before the weight", stacklevel=2)
        input, weight = weight, input
    scales = per_sample_weights
    _check_bag_options(mode, scales is not None, scale_grad_by_freq, sparse)
    if scales is not None and scales.shape != input.shape:
        raise ValueError(
            f"embedding_bag: expected per_sample_weights of shape {tuple(input.shape)}, "
            f"but got {tuple(scales.shape)}"
        )
    if weight.dim() != 2:
        raise ValueError(
            "embedding_bag: expected a weight with 2 dimensions, "
            f"but got shape {tuple(weight.shape)}"
        )
    if input.dim() == 2 and offsets is None:
        offsets = ops.arange(input.size(0), device=input.device) * input.size(1)
        input, scales = input.flatten(), None if scales is None else scales.flatten()
        include_last_offset = False
    elif input.dim() != 1 or offsets is None or offsets.dim() != 1:
        given = None if offsets is None else tuple(offsets.shape)
        raise ValueError(
            "embedding_bag: expected a matrix of indices, or a vector of indices and one of "
            f"offsets, but got shapes {tuple(input.shape)} and {given}"
        )
    if max_norm is not None:
        ops.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    return ops.embedding_bag(
        weight,
        input,
        offsets,
        scale_grad_by_freq,
        _BAG_MODES.index(mode),
        sparse,
        scales,
        include_last_offset,
        padding_idx,
    )[0]
