"""Nests of tensors as the transforms take and return them."""

from collections.abc import Callable
from typing import Any

from rushlight._C import Tensor
from rushlight.utils._pytree import tree_flatten, tree_map

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def flat_tensors(
    tree: Any, what: str, error: type[Exception] = RuntimeError
) -> tuple[list[Tensor], Any]:
    """The leaves, which must be tensors, and the structure."""
    leaves, spec = tree_flatten(tree)
    if not leaves:
        raise error(f"{what} must hold at least one tensor")
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise error(f"{what} must hold only tensors, but it has a {type(leaf).__name__}")
    return leaves, spec


def split_aux(result: Any, has_aux: bool, name: str) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"{name}: with has_aux=True the function must return (output, aux)")
    return result


def with_chosen(
    function: Function, args: tuple[Any, ...], argnums: Argnums
) -> tuple[Function, Any]:
    """The function of only the arguments that `argnums` names, and those arguments.

    They are one value for an int, and a tuple for a tuple, which is how derivatives are returned.
    """
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise RuntimeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"argnums={argnums}, but there are {len(args)} positional arguments")
    if len({number % len(args) for number in numbers}) < len(numbers):
        raise RuntimeError(f"argnums={argnums} names an argument twice")

    def partial(chosen: Any) -> Any:
        full = list(args)
        for number, value in zip(numbers, chosen if numbers is argnums else [chosen], strict=True):
            full[number] = value
        return function(*full)

    values = tuple(args[number] for number in numbers)
    return partial, values if numbers is argnums else values[0]
