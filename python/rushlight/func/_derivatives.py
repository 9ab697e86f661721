"""Products with the Jacobian from either side, and the gradient."""

import functools
from typing import Any

import rushlight
from rushlight._C import Tensor, _autograd, _transforms
from rushlight.func._trees import (
    Argnums,
    Function,
    flat_tensors,
    map_tensors,
    split_aux,
    with_chosen,
)
from rushlight.utils._pytree import tree_flatten, tree_unflatten


def _record(
    level: Any, func: Function, primals: Any, has_aux: bool, name: str
) -> tuple[Any, Any, Function]:
    """Calls `func(primals)`, and returns its output, its aux, and the function that pulls back."""
    leaves, spec = flat_tensors(primals, f"{name}: what is differentiated", ValueError)
    with level, rushlight.enable_grad():
        tracked = [level.track(leaf) for leaf in leaves]
        result, aux = split_aux(func(tree_unflatten(tracked, spec)), has_aux, name)
        outputs, out_spec = flat_tensors(result, f"{name}: the function's output")
        # Asking for a view's history brings it up to date, which takes the level.
        recorded = [
            level.unwrap(y) is not y and _autograd._gradient_edge(y)[0] is not None for y in outputs
        ]

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        seeds, seed_spec = tree_flatten(cotangents)
        if seed_spec != out_spec:
            raise RuntimeError(
                f"{name}: the cotangents are nested as {seed_spec}, but the output as {out_spec}"
            )
        pairs = [pair for *pair, wanted in zip(outputs, seeds, recorded, strict=True) if wanted]
        records = rushlight.is_grad_enabled() if create_graph is None else create_graph
        grads = (
            _autograd._grad(*zip(*pairs, strict=True), tracked, retain_graph, records)
            if pairs
            else [None] * len(leaves)
        )
        found = [
            rushlight.zeros_like(x) if g is None else level.unwrap(g)
            for x, g in zip(leaves, grads, strict=True)
        ]
        return tree_unflatten(found, spec)

    return map_tensors(level.unwrap, result), map_tensors(level.unwrap, aux), pull_back


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`func(*primals)`, and a function from the output's cotangents to a tuple of the primals'."""
    output, aux, pull_back = _record(
        _transforms.GradLevel(), lambda args: func(*args), primals, has_aux, "vjp"
    )
    for y in tree_flatten(output)[0]:
        if not (y.is_floating_point() or y.is_complex()):
            raise RuntimeError(
                f"vjp: every output must be floating or complex, but one is {y.dtype}"
            )
    return (output, pull_back, aux) if has_aux else (output, pull_back)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        level = _transforms.GradLevel()
        # Wrapped, the other arguments may be changed in place too.
        others = map_tensors(level.wrap, args)
        partial, chosen = with_chosen(functools.partial(func, **kwargs), others, argnums)
        value, aux, pull_back = _record(
            level, partial, map_tensors(level.unwrap, chosen), has_aux, "grad"
        )
        if not isinstance(value, Tensor) or value.dim() > 0:
            found = (
                f"shape {tuple(value.shape)}"
                if isinstance(value, Tensor)
                else f"a {type(value).__name__}"
            )
            raise RuntimeError(
                f"grad: the function must return a scalar tensor, not {found}: try vjp or jacrev"
            )
        return pull_back(rushlight.ones_like(value), retain_graph=False), (
            value,
            aux,
        ) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns a scalar; with `has_aux`, `(gradient, aux)`."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> Any:
    """`func(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: the primals must be a tuple, not a {type(primals).__name__}")
    leaves, spec = flat_tensors(primals, "jvp: the primals")
    directions, tangent_spec = flat_tensors(tangents, "jvp: the tangents")
    if spec != tangent_spec:
        raise RuntimeError(
            f"jvp: the primals are nested as {spec}, but the tangents as {tangent_spec}"
        )
    with _transforms.DualLevel() as level:
        duals = tree_unflatten(list(map(level.make_dual, leaves, directions)), spec)
        result, aux = split_aux(func(*duals), has_aux, "jvp")
        outputs, out_spec = flat_tensors(result, "jvp: the function's output")
        pushed = list(map(level.tangent_of, outputs))
    if strict and any(tangent is None for tangent in pushed):
        raise RuntimeError("jvp: with strict=True, every output must depend on the primals")
    pushed = [
        rushlight.zeros_like(y) if t is None else t for y, t in zip(outputs, pushed, strict=True)
    ]
    pair = result, tree_unflatten(pushed, out_spec)
    return (*pair, aux) if has_aux else pair


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and its derivative there as a function. Each use of that runs `func`."""
    return func(*primals), lambda *tangents: jvp(func, primals, tangents)[1]
