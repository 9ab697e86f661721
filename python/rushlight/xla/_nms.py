"""Non-maximum suppression with results of a fixed size, as one node of the pending graph."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.xla.core import xla_builder, xla_op_registry
from rushlight.xla.core.xla_builder import Op, Type, mkshape


def _area(left: Op, top: Op, right: Op, bottom: Op) -> Op:
    return (right - left).max(0) * (bottom - top).max(0)


def _survivors(boxes: Op, alive: Op, iou_threshold: Op, *, output_size: int) -> Op:
    """The boxes are sorted, best first. Each round keeps the best that is still alive."""
    count = alive.shape()["sizes"][0]
    lowest = xla_builder.create_computation("lowest", Op.min, [mkshape(Type.S64, [])] * 2)

    def positions_like(alive: Op) -> Op:
        return Op.iota(alive.builder(), mkshape(Type.S64, [count]), 0)

    def best_of(alive: Op) -> Op:
        positions = positions_like(alive)
        return alive.select(positions, count).reduce_all(positions.scalar_like(count), lowest)

    def goes_on(rounds: Op, alive: Op, *_: Op) -> Op:
        return (rounds < output_size) & (best_of(alive) < count)

    def keep_best(rounds: Op, alive: Op, kept: Op, boxes: Op, limit: Op) -> tuple[Op, ...]:
        best = best_of(alive)
        x0, y0, x1, y1 = (boxes.slice_in_dim(i, i + 1, 1).reshape([count]) for i in range(4))
        sides = x0.min(x1), y0.min(y1), x0.max(x1), y0.max(y1)
        own = [side.dynamic_slice([best], [1]) for side in sides]
        shared = _area(*map(Op.max, sides[:2], own[:2]), *map(Op.min, sides[2:], own[2:]))
        overlaps = shared / (_area(*sides) + _area(*own) - shared) > limit
        is_best = positions_like(alive) == best
        return rounds + 1, alive & ~overlaps & ~is_best, kept | is_best, boxes, limit

    state = Op.zero(alive.builder(), Type.S64), alive, alive.zeros_like(), boxes, iou_threshold
    return Op.mkwhile(state, goes_on, keep_best).get_tuple_element(2)


_find_survivors = xla_op_registry.register("nms", _survivors)


def _xla_nms(
    boxes: Tensor, scores: Tensor, score_threshold: Any, iou_threshold: Any, output_size: int
) -> tuple[Tensor, Tensor]:
    """The indices of the boxes that stay, best first, and their count. Others follow as padding.

    A box is two opposite corners. It stays if its score is above `score_threshold`, and its
    intersection over union with each better box that stays is at most `iou_threshold`.
    """
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or output_size < 0:
        raise ValueError(
            f"nms: expected boxes of shape (n, 4), n scores and an output_size of at least 0, but "
            f"got {tuple(boxes.shape)}, {tuple(scores.shape)} and {output_size}"
        )
    ranked, order = scores.detach().sort(descending=True, stable=True)
    kept = ranked > score_threshold
    if len(scores) > 0:
        dtype = rushlight.promote_types(boxes.dtype, rushlight.float32)
        limit = rushlight.as_tensor(iou_threshold, dtype=dtype).reshape(()).to(boxes.device)
        sorted_boxes = boxes.detach().to(dtype)[order]
        kept = _find_survivors(sorted_boxes, kept, limit, output_size=output_size)
    indices = order[kept.sort(descending=True, stable=True)[1]].int()
    return rushlight.constant_pad_nd(indices, (0, output_size - len(scores))), kept.sum().int()
