"""Whole Jacobians: a derivative mapped over every unit direction."""

import functools
from typing import Any

import rushlight
from rushlight._C import Tensor
from rushlight.func._batching import vmap
from rushlight.func._derivatives import jvp, vjp
from rushlight.func._trees import Argnums, Function, flat_tensors, with_chosen
from rushlight.utils._pytree import tree_flatten, tree_unflatten


def _unit_directions(tensors: list[Tensor], name: str) -> list[Tensor]:
    """The rows of an identity matrix over all their elements, cut into one part for each."""
    if any(tensor.is_complex() for tensor in tensors):
        raise RuntimeError(f"{name}: inputs and outputs must be real: use view_as_real")
    counts = [tensor.numel() for tensor in tensors]
    parts = rushlight.eye(sum(counts), device=tensors[0].device).split(counts, 1)
    return [
        part.to(tensor.dtype).reshape(sum(counts), *tensor.shape)
        for part, tensor in zip(parts, tensors, strict=True)
    ]


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The Jacobian by reverse mode, nested as the output and then as the arguments."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        partial, chosen = with_chosen(func, args, argnums)
        output, pull_back, *aux = vjp(partial, chosen, has_aux=has_aux)
        outputs, out_spec = tree_flatten(output)
        directions = tree_unflatten(_unit_directions(outputs, "jacrev"), out_spec)
        rows, spec = tree_flatten(vmap(pull_back, chunk_size=chunk_size)(directions)[0])
        parts = [row.split([y.numel() for y in outputs]) for row in rows]
        blocks = [
            tree_unflatten([part[i].reshape(y.shape + part[i].shape[1:]) for part in parts], spec)
            for i, y in enumerate(outputs)
        ]
        result = tree_unflatten(blocks, out_spec)
        return (result, *aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The Jacobian by forward mode, nested as the output and then as the arguments."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        partial, chosen = with_chosen(func, args, argnums)
        inputs, spec = flat_tensors(chosen, "jacfwd: what is differentiated")

        def push_forward(direction: Any) -> Any:
            return jvp(partial, (chosen,), (direction,), has_aux=has_aux)[1:]

        directions = tree_unflatten(_unit_directions(inputs, "jacfwd"), spec)
        pushed, *aux = vmap(push_forward, randomness=randomness)(directions)
        columns, out_spec = tree_flatten(pushed)
        blocks = []
        for column in columns:
            parts = column.movedim(0, -1).split([x.numel() for x in inputs], -1)
            shaped = [
                part.reshape(part.shape[:-1] + x.shape)
                for part, x in zip(parts, inputs, strict=True)
            ]
            blocks.append(tree_unflatten(shaped, spec))
        result = tree_unflatten(blocks, out_spec)
        if not has_aux:
            return result
        copies, aux_spec = tree_flatten(aux[0])
        return result, tree_unflatten([copy[0] for copy in copies], aux_spec)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)
