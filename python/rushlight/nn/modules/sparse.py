"""Tables of learned vectors, looked up by index."""

from __future__ import annotations

from typing import Any, Self

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.utils import Layer
from rushlight.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Layer):
    def _make_weight(self, given: Tensor | None, frozen: bool, device: Any, dtype: Any) -> None:
        shape = rows, _ = self.num_embeddings, self.embedding_dim
        if self.padding_idx is not None:
            if not -rows <= self.padding_idx < rows:
                raise AssertionError(f"padding_idx {self.padding_idx} is outside {rows} rows")
            self.padding_idx: int | None = self.padding_idx % rows
        if given is None:
            self.weight = Parameter(rushlight.empty(shape, device=device, dtype=dtype), not frozen)
            self.reset_parameters()
        elif given.shape == shape:
            self.weight = Parameter(given, not frozen)
        else:
            raise AssertionError(f"expected a weight of shape {shape}, got {tuple(given.shape)}")

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    @classmethod
    def _adopt(cls: Any, embeddings: Tensor, freeze: bool, *options: Any, **named: Any) -> Any:
        if embeddings.dim() != 2:
            raise AssertionError(f"embeddings must be 2D, got shape {tuple(embeddings.shape)}")
        table = cls(*embeddings.shape, *options, _weight=embeddings.detach(), **named)
        return table.requires_grad_(not freeze)

    def _summary(self, first: list[str], last: list[str]) -> str:
        norms = self._changed(max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *first, *norms, *last])


class Embedding(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim, sparse=sparse)
        self.padding_idx, self.scale_grad_by_freq = padding_idx, scale_grad_by_freq
        self.max_norm, self.norm_type = max_norm, norm_type
        self._make_weight(_weight, _freeze, device, dtype)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A table on the memory of `embeddings`. The other arguments start at `padding_idx`."""
        return cls._adopt(embeddings, freeze, *args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        return self._summary(self._changed(padding_idx=None), self._changed(sparse=False))


class EmbeddingBag(_Table):
    """The sum, mean or maximum of each bag of rows, without gathering them first."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim, mode=mode)
        self.max_norm, self.norm_type, self.padding_idx = max_norm, norm_type, padding_idx
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.include_last_offset = include_last_offset
        self._make_weight(_weight, False, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        return cls._adopt(
            embeddings,
            freeze,
            *options,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)

    def extra_repr(self) -> str:
        return self._summary([], [f"mode={self.mode!r}", *self._changed(padding_idx=None)])
