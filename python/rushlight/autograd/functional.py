"""Jacobians, Hessians and their products with vectors, for functions of one or several tensors.

`strict` raises where an output does not depend on an input; otherwise that derivative is zero.
`create_graph` makes the results differentiable.
"""

from __future__ import annotations

import rushlight
from rushlight import autograd
from rushlight._C import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Function = Callable[..., Any]
    Tensors = tuple[Tensor, ...]


def _as_tensors(value: Any, what: str) -> Tensors:
    tensors = value if isinstance(value, tuple) else (value,)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{what} must be a tensor or a tuple of them, got {type(tensor)}")
    return tensors


def _like(model: Any, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items[0]


def _tracked(inputs: Any, create_graph: bool) -> Tensors:
    """A node of its own for each input, even for one that is given twice."""
    return tuple(
        x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _as_tensors(inputs, "inputs")
    )


def _vectors(v: Any, models: Tensors) -> Tensors:
    if v is None:
        if len(models) != 1 or models[0].numel() != 1:
            raise RuntimeError("v can be left out only where it would be a single number")
        return (rushlight.ones_like(models[0]),)
    vectors = _as_tensors(v, "v")
    given, expected = ([tuple(x.shape) for x in side] for side in (vectors, models))
    if given != expected:
        raise RuntimeError(f"v must have the shapes {expected}, got {given}")
    return vectors


def _pull_back(
    outputs: Sequence[Tensor],
    inputs: Tensors,
    vectors: Sequence[Tensor],
    create_graph: bool,
    strict: bool,
    batch: tuple[int, ...] = (),
) -> Tensors:
    used = [at for at, output in enumerate(outputs) if output.requires_grad]
    if strict and len(used) < len(outputs):
        raise RuntimeError("strict=True, but an output or its derivative depends on no input")
    grads: Sequence[Tensor | None] = [None] * len(inputs)
    if used:
        grads = autograd.grad(
            [outputs[at] for at in used],
            inputs,
            [vectors[at] for at in used],
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
            is_grads_batched=bool(batch),
        )
    for at, grad in enumerate(grads):
        if strict and (grad is None or create_graph and not grad.requires_grad):
            raise RuntimeError(f"strict=True, but the result is independent of input {at}")
    return tuple(
        x.new_zeros((*batch, *x.shape), requires_grad=create_graph) if grad is None else grad
        for x, grad in zip(inputs, grads, strict=True)
    )


def _push_forward(
    outputs: Tensors, inputs: Tensors, vectors: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    """A pull-back is linear in its vector, and its transpose is the Jacobian itself."""
    probes = tuple(rushlight.zeros_like(y, requires_grad=True) for y in outputs)
    pulled = _pull_back(outputs, inputs, probes, True, strict)
    return _pull_back(pulled, probes, vectors, create_graph, strict)


def _scalar(output: Any) -> Tensor:
    if not isinstance(output, Tensor) or output.numel() != 1:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output)
        raise RuntimeError(f"a Hessian needs a function that returns one number, got {found}")
    return output


def _gradient(output: Any, inputs: Tensors, strict: bool) -> Tensors:
    return _pull_back([_scalar(output)], inputs, [rushlight.ones_like(output)], True, strict)


def _product(
    multiply: Function, order: int, func: Function, inputs: Any, v: Any, keeps: bool, strict: bool
) -> tuple[Any, Any]:
    """Multiplies `v` with the Jacobian of `func`, or at `order` 2 with that of its gradient."""
    with rushlight.enable_grad():
        xs = _tracked(inputs, keeps)
        returned = func(*xs)
        ys = _as_tensors(returned, "the outputs") if order == 1 else _gradient(returned, xs, strict)
        is_forward = multiply is _push_forward
        products = multiply(ys, xs, _vectors(v, xs if is_forward else ys), keeps, strict)
    values = [y if keeps else y.detach() for y in _as_tensors(returned, "the outputs")]
    products = [product if keeps else product.detach() for product in products]
    model = returned if is_forward and order == 1 else inputs
    return _like(returned, values), _like(model, products)


def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    return _product(_pull_back, 1, func, inputs, v, create_graph, strict)


def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. `func.jvp` does this in one pass."""
    return _product(_push_forward, 1, func, inputs, v, create_graph, strict)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Hessian."""
    return _product(_pull_back, 2, func, inputs, v, create_graph, strict)


def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Hessian times `v`. For a smooth function `vhp` is quicker."""
    return _product(_push_forward, 2, func, inputs, v, create_graph, strict)


def _basis(model: Tensor) -> Tensor:
    count = model.numel()
    return rushlight.eye(count, dtype=model.dtype, device=model.device).view(count, *model.shape)


def _blocks_of(y: Tensor, xs: Tensors, keeps: bool, strict: bool, vectorize: bool) -> list[Tensor]:
    """One output's Jacobian for each input, in reverse mode."""
    if y.numel() == 0:
        return [x.new_zeros((*y.shape, *x.shape)) for x in xs]
    if vectorize:
        blocks: Sequence[Tensor] = _pull_back([y], xs, [_basis(y)], keeps, strict, (y.numel(),))
    else:
        rows = []
        for at in range(y.numel()):
            unit = y.new_zeros(y.numel())
            unit[at] = 1
            rows.append(_pull_back([y], xs, [unit.view(y.shape)], keeps, strict))
        blocks = [rushlight.stack(parts) for parts in zip(*rows, strict=True)]
    return [block.reshape((*y.shape, *x.shape)) for x, block in zip(xs, blocks, strict=True)]


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Block [i][j] has the shape of output i followed by that of input j."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f"strategy is 'reverse-mode' or 'forward-mode', got {strategy!r}")
    if strict and vectorize:
        raise RuntimeError("strict=True needs vectorize=False")
    if strategy == "forward-mode":
        if create_graph or not vectorize:
            raise NotImplementedError("'forward-mode' needs vectorize=True and create_graph=False")
        xs = tuple(x.detach() for x in _as_tensors(inputs, "inputs"))
        return rushlight.func.jacfwd(func, _like(inputs, range(len(xs))))(*xs)
    with rushlight.enable_grad():
        xs = _tracked(inputs, create_graph)
        returned = func(*xs)
        ys = _as_tensors(returned, "the outputs")
        blocks = [_like(inputs, _blocks_of(y, xs, create_graph, strict, vectorize)) for y in ys]
    return _like(returned, blocks)


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Block [i][j] has the shape of input i followed by that of input j."""

    def gradient(*xs: Tensor) -> Any:
        if outer_jacobian_strategy == "forward-mode":
            places = _like(inputs, range(len(xs)))
            return rushlight.func.grad(lambda *x: _scalar(func(*x)).sum(), places)(*xs)
        return _like(inputs, _gradient(func(*xs), xs, strict))

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)
