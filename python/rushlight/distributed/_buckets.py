"""What a communication hook of DistributedDataParallel is given."""

from __future__ import annotations

import rushlight
from rushlight import Tensor

__all__ = ["GradBucket"]


class GradBucket:
    def __init__(self, index: int, buffer: Tensor, parameters: list[Tensor], is_last: bool) -> None:
        self._index, self._buffer = index, buffer
        self._parameters, self._is_last = parameters, is_last

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def buffer(self) -> Tensor:
        """This rank's gradients, end to end."""
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def parameters(self) -> list[Tensor]:
        return self._parameters

    def gradients(self) -> list[Tensor]:
        """Views of the buffer, each laid out as its parameter is."""
        parts = self._buffer.split([parameter.numel() for parameter in self._parameters])
        likes = [rushlight.empty_like(parameter, device="meta") for parameter in self._parameters]
        return [
            part.as_strided(like.shape, like.stride())
            for part, like in zip(parts, likes, strict=True)
        ]
