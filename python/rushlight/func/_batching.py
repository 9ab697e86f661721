"""vmap."""

import functools
from typing import Any

import rushlight
from rushlight._C import Tensor, _transforms
from rushlight.func._trees import Function
from rushlight.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten


def _dims_for(dims: Any, spec: Any, name: str) -> list[int | None]:
    flat = _broadcast_to_and_flatten(dims, spec)
    if flat is None or not all(dim is None or isinstance(dim, int) for dim in flat):
        raise ValueError(f"vmap: {name}={dims!r} must be ints or None, nested as {spec} is")
    return flat


def _batch_first(leaf: Any, dim: int) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise ValueError(
            f"vmap: cannot map over a {type(leaf).__name__}: give it an in_dim of None"
        )
    if not -leaf.dim() <= dim < leaf.dim():
        raise ValueError(f"vmap: in_dim {dim} is out of range for shape {tuple(leaf.shape)}")
    return leaf.movedim(dim, 0) if dim else leaf


def _batch_size(leaves: list[Any], dims: list[int | None]) -> int:
    sizes = [len(leaf) for leaf, dim in zip(leaves, dims, strict=True) if dim is not None]
    if len(set(sizes)) != 1:
        raise ValueError(f"vmap: the mapped dimensions must have one size, but they have {sizes}")
    return sizes[0]


def _with_batch(level: Any, leaf: Any, dim: int | None) -> tuple[Any, bool]:
    """An output's value, and whether it has yet to be repeated for each sample."""
    batched = isinstance(leaf, Tensor) and level.is_batched(leaf)
    if dim is None and batched:
        raise ValueError("vmap: an output that differs between samples cannot have out_dim None")
    if dim is not None and not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: an output that is a {type(leaf).__name__} needs out_dim None")
    return level.unwrap(leaf) if isinstance(leaf, Tensor) else leaf, dim is not None and not batched


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """Maps `func`, written for one sample, over a dimension of its positional arguments."""
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be positive or None, not {chunk_size}")

    def run(leaves: list[Any], dims: list[int | None], spec: Any, kwargs: dict[str, Any]) -> Any:
        size = _batch_size(leaves, dims)
        with _transforms.VmapLevel(size, randomness) as level:
            samples = [
                x if dim is None else level.wrap(x) for x, dim in zip(leaves, dims, strict=True)
            ]
            result = func(*tree_unflatten(samples, spec), **kwargs)
            outputs, out_spec = tree_flatten(result)
            is_wrapped = (
                isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
            )
            places = _dims_for(out_dims[0] if is_wrapped else out_dims, out_spec, "out_dims")
            values = [_with_batch(level, *pair) for pair in zip(outputs, places, strict=True)]
        return (
            [x.expand(size, *x.shape) if repeats else x for x, repeats in values],
            places,
            out_spec,
        )

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _dims_for(tuple(in_dims) if isinstance(in_dims, list) else in_dims, spec, "in_dims")
        leaves = [
            x if dim is None else _batch_first(x, dim) for x, dim in zip(leaves, dims, strict=True)
        ]
        size = _batch_size(leaves, dims)
        if chunk_size is None or chunk_size >= size:
            values, places, out_spec = run(leaves, dims, spec, kwargs)
        else:
            state, chunks = rushlight.get_rng_state(), []
            for start in range(0, size, chunk_size):
                if randomness == "same":
                    rushlight.set_rng_state(state)
                part = [
                    x if dim is None else x[start : start + chunk_size]
                    for x, dim in zip(leaves, dims, strict=True)
                ]
                values, places, out_spec = run(part, dims, spec, kwargs)
                chunks.append(values)
            values = [
                parts[0] if dim is None else rushlight.cat(parts)
                for dim, *parts in zip(places, *chunks, strict=True)
            ]
        placed = [x.movedim(0, dim) if dim else x for x, dim in zip(values, places, strict=True)]
        return tree_unflatten(placed, out_spec)

    return mapped
