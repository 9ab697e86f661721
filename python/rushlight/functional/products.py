"""Contractions whose arguments take more forms than an operator's schema can state."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight._C import _VariableFunctions as ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import EllipsisType
    from typing import Any

__all__ = ["chain_matmul", "einsum", "tensordot"]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _subscripts(labels: Sequence[int | EllipsisType]) -> str:
    for label in labels:
        if label is not ... and not 0 <= label < len(_LETTERS):
            raise ValueError(
                f"einsum: subscripts must lie in [0, {len(_LETTERS)}), but got {label}"
            )
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def _unpacked(operands: Sequence[Any]) -> Sequence[Any]:
    is_one_list = len(operands) == 1 and isinstance(operands[0], list | tuple)
    return operands[0] if is_one_list else operands


def einsum(*args: Any) -> Tensor:
    """Einstein summation: `einsum("ij,jk->ik", a, b)` or `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and operands, or operands and subscripts")
    if not isinstance(args[0], Tensor):
        return ops.einsum(args[0], _unpacked(args[1:]))
    equation = ",".join(map(_subscripts, args[1::2]))
    if len(args) % 2 == 1:
        equation += "->" + _subscripts(args[-1])
    return ops.einsum(equation, args[:-1:2])


def tensordot(
    a: Tensor,
    b: Tensor,
    dims: int | Sequence[Sequence[int]] | Tensor = 2,
    out: Tensor | None = None,
) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or two lists of them."""
    pairs: Any = dims
    if isinstance(dims, Tensor):
        pairs = int(dims.item()) if dims.numel() == 1 else dims.tolist()
    if isinstance(pairs, int):
        if not 0 <= pairs <= min(a.dim(), b.dim()):
            shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
            raise RuntimeError(f"tensordot: cannot contract {pairs} dimensions of {shapes}")
        pairs = list(range(-pairs, 0)), list(range(pairs))
    if not isinstance(pairs, list | tuple) or len(pairs) != 2:
        raise RuntimeError(f"tensordot: dims must be a count or two lists, but got {dims!r}")
    return ops.tensordot(a, b, pairs[0], pairs[1], out=out)


def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Tensor:
    """The older name of `linalg.multi_dot`, for matrices alone."""
    return ops.chain_matmul(_unpacked(matrices), out=out)
