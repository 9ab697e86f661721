"""Functions of shapes and indices that take any number of arguments, or give tuples."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence

from rushlight._C import Size, Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight._checks import as_index

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "broadcast_tensors",
    "cartesian_prod",
    "meshgrid",
    "unravel_index",
]


def _each(lift: Callable[[Tensor], Tensor], arguments: tuple[Any, ...]) -> Any:
    tensors = arguments[0] if len(arguments) == 1 else arguments
    return tuple(map(lift, tensors)) if isinstance(tensors, list | tuple) else lift(tensors)


def atleast_1d(*tensors: Any) -> Any:
    """Views with at least one dimension: one tensor for one, and a tuple for several or a list."""
    return _each(ops.atleast_1d, tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Like `atleast_1d`; a vector becomes a row."""
    return _each(ops.atleast_2d, tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Like `atleast_2d`, with a third dimension added last."""
    return _each(ops.atleast_3d, tensors)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the tensors along its diagonal, and zeros elsewhere."""
    return ops.block_diag(tensors)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors that all have one shape."""
    return ops.broadcast_tensors(tensors)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every way to take one element from each vector, as rows."""
    return ops.cartesian_prod(tensors)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    result: list[int] = []
    for shape in shapes:
        if not isinstance(shape, int | Sequence):
            raise RuntimeError(f"broadcast_shapes: expected ints or sequences, but got {shape!r}")
        sizes = [shape] if isinstance(shape, int) else [*map(as_index, shape)]
        result = [1] * (len(sizes) - len(result)) + result
        for dim, size in enumerate(sizes, len(result) - len(sizes)):
            if size < 0:
                raise ValueError(f"broadcast_shapes: {shape} has a negative size")
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(f"broadcast_shapes: cannot broadcast the shapes {shapes}")
    return Size(result)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Grids of coordinates. With `indexing="xy"` the first two dimensions change places."""
    if indexing is None:
        warnings.warn("meshgrid: pass indexing='ij' or indexing='xy'", stacklevel=2)
    is_one_list = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    axes = tensors[0] if is_one_list else tensors
    return ops.meshgrid(axes, indexing="ij" if indexing is None else indexing)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of the elements that are numbered `indices` in a tensor of `shape`."""
    if indices.is_floating_point() or indices.is_complex() or str(indices.dtype) == "torch.bool":
        raise TypeError(f"unravel_index: expected integer indices, but got {indices.dtype}")
    sizes = [*map(as_index, shape if isinstance(shape, Sequence) else [shape])]
    if any(size < 0 for size in sizes):
        raise ValueError(f"unravel_index: the shape {shape} has a negative size")
    steps = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
    wide = indices.long()
    return tuple(wide // step % size for step, size in zip(steps, sizes, strict=True))
