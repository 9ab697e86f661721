"""Holds derivatives against finite differences.

Everything is first restated in real, dense coordinates: a complex number is two of them, and a
sparse tensor is its values. Each check then compares V J U, for a Jacobian J between one input and
one output, where U and V are identity matrices, or in fast mode one random direction each.
"""

from __future__ import annotations

import functools

import rushlight
from rushlight import autograd
from rushlight._C import Tensor

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Function = Callable[..., Any]
    # By output, then by input.
    Blocks = list[list[Tensor]]


class GradcheckError(RuntimeError):
    """A derivative is wrong."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout == rushlight.strided else tensor.to_dense()


def _coordinates(tensor: Tensor) -> Tensor:
    tensor = _dense(tensor.detach())
    parts = rushlight.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return parts.reshape(-1).to(rushlight.float64, copy=True)


def _from_coordinates(row: Tensor, model: Tensor) -> Tensor:
    values = rushlight.complex(row[::2], row[1::2]) if model.is_complex() else row
    return values.reshape(model.shape).to(model.dtype, copy=True)


def _directions(model: Tensor, generator: Any) -> Tensor:
    count = model.numel() * (2 if model.is_complex() else 1)
    if generator is None or count == 0:
        return rushlight.eye(count, dtype=rushlight.float64)
    row = rushlight.randn(1, count, dtype=rushlight.float64, generator=generator)
    return row / row.norm()


def _dense_stand_in(sparse: Tensor, masked: bool) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A leaf, and how to make the tensor from it. Unless masked, every element is specified."""
    entries = sparse.detach().to_sparse().coalesce()
    if masked:
        indices, values = entries.indices(), entries.values()
    else:
        places = sparse.shape[: entries.sparse_dim()]
        indices = rushlight.ones(places).nonzero().T
        values = entries.to_dense().reshape(-1, *sparse.shape[len(places) :])

    def rebuild(values: Tensor) -> Tensor:
        made = rushlight.sparse_coo_tensor(indices, values, sparse.shape).coalesce()
        if sparse.is_sparse:
            return made
        is_blocked = sparse.layout in (rushlight.sparse_bsr, rushlight.sparse_bsc)
        block = sparse.values().shape[sparse.dim() - sparse.dense_dim() - 1 :][:2]
        return made.to_sparse(layout=sparse.layout, blocksize=block if is_blocked else None)

    return values.clone().requires_grad_(), rebuild


class _Check:
    def __init__(
        self, func: Function, args: Sequence[Any], masked: bool, fast: bool, **limits: float
    ) -> None:
        self.func, self.args, self.limits = func, list(args), limits
        self.places = [at for at, x in enumerate(args) if _is_tracked(x)]
        if not self.places:
            raise ValueError("gradcheck needs an input that has requires_grad=True")
        self.rebuilds = {}
        for at in self.places:
            if args[at].dtype not in (rushlight.float64, rushlight.complex128):
                import warnings

                warnings.warn(
                    f"input {at} is not in double precision: expect failure", stacklevel=3
                )
            if args[at].layout != rushlight.strided:
                self.args[at], self.rebuilds[at] = _dense_stand_in(args[at], masked)
        self.xs = [self.args[at] for at in self.places]
        self.ys = self.run(self.xs)
        generator = rushlight.Generator().manual_seed(0) if fast else None
        self.us = [_directions(x, generator) for x in self.xs]
        self.vs = [_directions(y, generator) for y in self.ys]

    def run(self, xs: Sequence[Tensor]) -> list[Tensor]:
        args = list(self.args)
        for at, x in zip(self.places, xs, strict=True):
            args[at] = self.rebuilds[at](x) if at in self.rebuilds else x
        outputs = [y for y in _as_tuple(self.func(*args)) if isinstance(y, Tensor)]
        return [_dense(y) for y in outputs if y.is_floating_point() or y.is_complex()]

    def empty_blocks(self) -> Blocks:
        return [[v.new_zeros(len(v), len(u)) for u in self.us] for v in self.vs]

    def by_columns(self, slopes: Callable[[Tensor, Tensor], Sequence[Tensor]]) -> Blocks:
        """`slopes(x, direction)` is how fast each output changes as one input moves."""
        blocks = self.empty_blocks()
        for j, x in enumerate(self.xs):
            for column, u in enumerate(self.us[j]):
                for i, slope in enumerate(slopes(x, _from_coordinates(u, x))):
                    blocks[i][j][:, column] = self.vs[i] @ _coordinates(slope)
        return blocks

    def differences(self, x: Tensor, direction: Tensor) -> list[Tensor]:
        # In place, since the function may reach the input another way, as a module's parameter.
        data, original, eps = x.data, x.detach().clone(), self.limits["eps"]
        sides = []
        try:
            for step in (eps, -eps):
                data.copy_(original + step * direction)
                sides.append([y.detach().clone() for y in self.run(self.xs)])
        finally:
            data.copy_(original)
        return [(high - low) / (2 * eps) for high, low in zip(*sides, strict=True)]

    def tangents(self, x: Tensor, direction: Tensor) -> list[Tensor]:
        forward_ad = autograd.forward_ad
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach().clone(), direction)
            ys = self.run([dual if other is x else other.detach() for other in self.xs])
            pairs = [forward_ad.unpack_dual(y) for y in ys]
        return [rushlight.zeros_like(y) if tangent is None else tangent for y, tangent in pairs]

    def grads(self, y: Tensor, vector: Tensor, **options: bool) -> tuple[Tensor | None, ...]:
        return autograd.grad(y, self.xs, vector, retain_graph=True, allow_unused=True, **options)

    def by_rows(self) -> Blocks:
        blocks = self.empty_blocks()
        for i, y in enumerate(self.ys):
            for row, v in enumerate(self.vs[i] if y.requires_grad else ()):
                for j, grad in enumerate(self.grads(y, _from_coordinates(v, y))):
                    if grad is not None:
                        blocks[i][j][row] = self.us[j] @ _coordinates(grad)
        return blocks

    def compare(self, found: Blocks, expected: Blocks, what: str, **limits: float) -> None:
        rtol, atol = ((self.limits | limits)[name] for name in ("rtol", "atol"))
        for i, y in enumerate(self.ys):
            # An output that was detached on purpose is not held against the others.
            if not y.requires_grad and any(other.requires_grad for other in self.ys):
                continue
            for at, got, wanted in zip(self.places, found[i], expected[i], strict=True):
                if not rushlight.allclose(got, wanted, rtol, atol):
                    raise GradcheckError(
                        f"{what} for output {i} with respect to input {at},\n"
                        f"expected: {wanted}\ngot: {got}"
                    )

    def check_batch(self, one: Function, many: Function, model: Tensor, what: str) -> None:
        generator = rushlight.Generator().manual_seed(0)
        batch = rushlight.randn(2, *model.shape, dtype=model.dtype, generator=generator)
        for together, *apart in zip(many(batch), *map(one, batch), strict=True):
            if together is not None and not rushlight.allclose(together, rushlight.stack(apart)):
                raise GradcheckError(f"a batch of {what} differs from the same one at a time")

    def check_undefined_grads(self) -> None:
        for y in filter(_is_tracked, self.ys):
            try:
                grads = self.grads(_NoGradient.apply(y), rushlight.zeros_like(y))
            except Exception as error:
                raise GradcheckError("backward failed when given None as a gradient") from error
            if any(grad is not None and _dense(grad).any() for grad in grads):
                raise GradcheckError("given no gradient, backward must return None or zeros")


class _NoGradient(autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Any:
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None


def gradcheck(
    func: Function,
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the derivatives for the inputs that require grad are right. Use float64.

    `check_grad_dtypes` always holds: the engine gives each gradient its input's dtype.
    """
    if not (check_forward_ad or check_backward_ad):
        raise AssertionError("gradcheck needs check_forward_ad or check_backward_ad")
    if check_batched_grad and not check_backward_ad:
        raise AssertionError("check_batched_grad needs check_backward_ad")
    if check_batched_forward_grad and not check_forward_ad:
        raise AssertionError("check_batched_forward_grad needs check_forward_ad")
    check = _Check(func, _as_tuple(inputs), bool(masked), fast_mode, eps=eps, atol=atol, rtol=rtol)
    numerical = check.by_columns(check.differences)
    try:
        if check_backward_ad:
            analytical = check.by_rows()
            unsteady = f"Backward is not reentrant within {nondet_tol=}"
            check.compare(analytical, numerical, "Jacobian mismatch")
            check.compare(check.by_rows(), analytical, unsteady, rtol=0, atol=nondet_tol)
            if check_undefined_grad:
                check.check_undefined_grads()
        if check_forward_ad:
            forward = check.by_columns(check.tangents)
            check.compare(forward, numerical, "Jacobian computed with forward mode mismatch")
        for y in filter(_is_tracked, check.ys if check_batched_grad else ()):
            one = functools.partial(check.grads, y)
            check.check_batch(one, functools.partial(one, is_grads_batched=True), y, "gradients")
        for x in check.xs if check_batched_forward_grad else ():
            slopes = functools.partial(check.tangents, x)
            check.check_batch(slopes, rushlight.func.vmap(slopes), x, "tangents")
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Function,
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck`, with its options, of the function from inputs and `grad_outputs` to grads."""
    args = _as_tuple(inputs)
    places = [at for at, x in enumerate(args) if _is_tracked(x)]
    generator = rushlight.Generator().manual_seed(0)

    def random_like(y: Tensor) -> Tensor:
        pairs = rushlight.randn(*y.shape, 2, dtype=y.dtype, generator=generator)[..., 0]
        return (pairs if gen_non_contig_grad_outputs else pairs.contiguous()).requires_grad_()

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        xs, vectors = list(values[: len(args)]), values[len(args) :]
        for at in places:
            xs[at] = xs[at] if xs[at].requires_grad else xs[at].requires_grad_()
        ys = list(filter(_is_tracked, _as_tuple(func(*xs))))
        targets = [xs[at] for at in places]
        return autograd.grad(ys, targets, vectors, create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        grad_outputs = [random_like(y) for y in _as_tuple(func(*args)) if _is_tracked(y)]
    modes: Any = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradients, (*args, *_as_tuple(grad_outputs)), **modes, **options)
