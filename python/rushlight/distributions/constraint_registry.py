"""Transforms from real space to a constraint: `biject_to` and the cheaper `transform_to`."""

from __future__ import annotations

from typing import Any

from rushlight.distributions import constraints, transforms


class ConstraintRegistry:
    def __init__(self) -> None:
        self._registry: dict[type, Any] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """`factory(constraint)` makes the transform. Without a factory, this is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"expected a constraint or its class, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Any:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform to {type(constraint).__name__} is registered")
        return self._registry[type(constraint)](constraint)


def _then_affine(first: transforms.Transform, loc: Any, scale: Any) -> transforms.Transform:
    return transforms.ComposeTransform([first, transforms.AffineTransform(loc, scale)])


def _common_registry() -> ConstraintRegistry:
    to, exp, sigmoid = ConstraintRegistry(), transforms.ExpTransform, transforms.SigmoidTransform
    to.register(constraints.real, lambda c: transforms.identity_transform)
    for kind in constraints.greater_than, constraints.greater_than_eq:
        to.register(kind, lambda c: _then_affine(exp(), c.lower_bound, 1))
    to.register(constraints.less_than, lambda c: _then_affine(exp(), c.upper_bound, -1))
    for span in constraints.interval, constraints.half_open_interval:
        to.register(
            span, lambda c: _then_affine(sigmoid(), c.lower_bound, c.upper_bound - c.lower_bound)
        )
    to.register(constraints.corr_cholesky, lambda c: transforms.CorrCholeskyTransform())
    to.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(
            to(c.base_constraint), c.reinterpreted_batch_ndims
        ),
    )
    to.register(
        constraints.cat, lambda c: transforms.CatTransform([*map(to, c.cseq)], c.dim, c.lengths)
    )
    to.register(constraints.stack, lambda c: transforms.StackTransform([*map(to, c.cseq)], c.dim))
    return to


biject_to, transform_to = _common_registry(), _common_registry()
biject_to.register(constraints.simplex, lambda c: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda c: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda c: transforms.LowerCholeskyTransform())
for _kind in constraints.positive_definite, constraints.positive_semidefinite:
    transform_to.register(_kind, lambda c: transforms.PositiveDefiniteTransform())
