"""A nested state as its leaves, each under the path that leads to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight import Tensor
from rushlight.distributed.checkpoint.stateful import Stateful

# A dict's key, or a tuple that holds a position in a list.
Step = str | int | tuple[int]
Path = tuple[Step, ...]
DEEPEST = 64


@dataclass
class TensorPart:
    """This rank's block of a tensor of `shape`, which starts at `offsets`."""

    tensor: Tensor
    offsets: Sequence[int]
    shape: Sequence[int]

    def __post_init__(self) -> None:
        self.offsets, self.shape = list(map(int, self.offsets)), list(map(int, self.shape))
        if not lies_inside(self.offsets, self.tensor.shape, self.shape):
            raise ValueError(
                f"a block of shape {tuple(self.tensor.shape)} at {tuple(self.offsets)} does not "
                f"lie inside a tensor of shape {tuple(self.shape)}"
            )


def lies_inside(offsets: Sequence[int], sizes: Sequence[int], shape: Sequence[int]) -> bool:
    return len(offsets) == len(sizes) == len(shape) and all(
        0 <= start <= start + size <= whole
        for start, size, whole in zip(offsets, sizes, shape, strict=True)
    )


def as_part(leaf: object) -> TensorPart | None:
    if isinstance(leaf, Tensor):
        return TensorPart(leaf, [0] * leaf.dim(), leaf.shape)
    return leaf if isinstance(leaf, TensorPart) else None


def dotted(path: Path) -> str:
    return ".".join(str(step[0] if isinstance(step, tuple) else step) for step in path)


def state_of(value: Any) -> Any:
    if not isinstance(value, Stateful):
        return value
    # An optimiser whose state is spread over the ranks gives this rank's share.
    return getattr(value, "_own_state_dict", value.state_dict)()


def children(value: object) -> list[tuple[Step, Any]] | None:
    """None for a leaf. A list of plain values is one."""
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return list(value.items())
    nested = Mapping | Tensor | TensorPart
    if isinstance(value, list) and any(isinstance(item, nested) for item in value):
        return [((position,), item) for position, item in enumerate(value)]
    return None


def leaves(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """An empty dict is a leaf."""
    if len(path) > DEEPEST:
        raise ValueError(f"the state is nested more than {DEEPEST} deep, or holds itself")
    if not (inner := children(value)):
        yield path, value
    for step, item in inner or ():
        yield from leaves(item, (*path, step))


def put(root: Any, path: Path, value: object) -> None:
    """Makes the dicts and lists on the way. A list's items must come in order."""
    for step, following in zip(path, [*path[1:], None], strict=True):
        made = value if following is None else [] if isinstance(following, tuple) else {}
        key = step[0] if isinstance(step, tuple) else step
        if isinstance(step, tuple) and key == len(root):
            root.append(made)
        elif following is None or (not isinstance(step, tuple) and key not in root):
            root[key] = made
        root = root[key]
