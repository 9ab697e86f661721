"""Distributions that are made from others."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints, transforms
from rushlight.distributions._discrete import Categorical
from rushlight.distributions._location import Cauchy, Normal
from rushlight.distributions.constraints import dependent_property, nonnegative, positive
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.transforms import Transform
from rushlight.distributions.utils import (
    _sum_rightmost,
)


class Independent(Distribution):
    """Treats the last batch dimensions as one event."""

    def __init__(
        self,
        base_distribution: Any,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if (cut := len(base.batch_shape) - count) < 0:
            raise ValueError(f"cannot take {count} dimensions from a batch of {base.batch_shape}")
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        super().__init__(
            base.batch_shape[:cut], base.batch_shape[cut:] + base.event_shape, validate_args
        )

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    @dependent_property
    def support(self) -> Any:
        return transforms.widened(self.base_dist.support, self.reinterpreted_batch_ndims)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        wider, count = (
            self._get_checked_instance(Independent, _instance),
            self.reinterpreted_batch_ndims,
        )
        base = self.base_dist.expand((*batch_shape, *self.event_shape[:count]))
        Independent.__init__(wider, base, count, self._validate_args)
        return wider

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """Chooses among the components along their last batch dimension."""

    def __init__(
        self,
        mixture_distribution: Any,
        component_distribution: Any,
        validate_args: bool | None = None,
    ) -> None:
        weights, parts = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(parts, Distribution):
            raise ValueError(
                f"expected a Categorical and a distribution, got {weights} and {parts}"
            )
        pairs = zip(reversed(weights.batch_shape), reversed(parts.batch_shape[:-1]), strict=False)
        clashes = any(a != b and 1 not in (a, b) for a, b in pairs)
        if clashes or weights.param_shape[-1:] != parts.batch_shape[-1:]:
            raise ValueError(
                f"weights {weights.param_shape} do not fit components {parts.batch_shape}"
            )
        self.mixture_distribution, self.component_distribution = weights, parts
        self._dim = -1 - len(parts.event_shape)
        super().__init__(parts.batch_shape[:-1], parts.event_shape, validate_args)

    @dependent_property
    def support(self) -> Any:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _average(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._dim)

    mean = property(lambda self: self._average(self.component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(
            parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)).square()
        )

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        wider, parts = (
            self._get_checked_instance(MixtureSameFamily, _instance),
            self.component_distribution,
        )
        weights, shape = (
            self.mixture_distribution.expand(batch_shape),
            (*batch_shape, parts.batch_shape[-1]),
        )
        MixtureSameFamily.__init__(wider, weights, parts.expand(shape), self._validate_args)
        return wider

    def sample(self, sample_shape: Any = ()) -> Tensor:
        choice = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        choice = choice.reshape(*choice.shape, *[1] * -self._dim)
        drawn = self.component_distribution.sample(sample_shape)
        return drawn.take_along_dim(choice, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))


class TransformedDistribution(Distribution):
    """The base's samples, sent through the transforms in turn."""

    def __init__(
        self, base_distribution: Any, transforms: Any, validate_args: bool | None = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(
            isinstance(x, Transform) for x in self.transforms
        ):
            raise ValueError(f"expected a Transform or a list of them, got {transforms!r}")
        base, whole = base_distribution, self._whole
        if len(base._extended_shape()) < whole.domain.event_dim:
            raise ValueError(f"samples of shape {base._extended_shape()} cannot be {whole.domain}")
        shape = whole.forward_shape(base._extended_shape())
        if (needed := whole.inverse_shape(shape)) != base._extended_shape():
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        if (lacking := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, lacking)
        self.base_dist, cut = base, len(base.batch_shape)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    _whole = property(lambda self: transforms.ComposeTransform(self.transforms))
    has_rsample = property(lambda self: self.base_dist.has_rsample)

    @dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        return transforms.widened(last, len(self.event_shape) - last.event_dim)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        wider = object.__new__(type(self)) if _instance is None else _instance
        vars(wider).update(vars(self) | vars(wider))
        wider.base_dist, wider._batch_shape = self.base_dist.expand(batch_shape), Size(batch_shape)
        return wider

    @rushlight.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        total, y, event_dim = 0, self._checked(value), len(self.event_shape)
        for step in reversed(self.transforms):
            x, spare = step.inv(y), event_dim - step.codomain.event_dim
            total = total - _sum_rightmost(step.log_abs_det_jacobian(x, y), spare)
            y, event_dim = x, spare + step.domain.event_dim
        return self.base_dist.log_prob(y) + total

    def _oriented(self, p: Tensor) -> Tensor:
        sign = self._whole.sign
        return p if isinstance(sign, int) and sign == 1 else 0.5 + sign * (p - 0.5)

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(value)))


class LogNormal(TransformedDistribution):
    arg_constraints, support = Normal.arg_constraints, positive

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(
            Normal(loc, scale, validate_args), transforms.ExpTransform(), validate_args
        )

    loc = property(lambda self: self.base_dist.loc)
    scale = property(lambda self: self.base_dist.scale)
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.mean.square() * self.scale.square().expm1())

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    arg_constraints, support = Normal.arg_constraints, constraints.simplex

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        base = base if base.batch_shape else base.expand([1])
        super().__init__(base, transforms.StickBreakingTransform(), validate_args)

    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)


class _Folded(TransformedDistribution):
    """The absolute value of a variable that is symmetric about zero."""

    arg_constraints, support = {"scale": positive}, nonnegative
    _unfolded: Any

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(self._unfolded(0, scale, False), transforms.AbsTransform(), validate_args)

    scale = property(lambda self: self.base_dist.scale)
    mode = property(lambda self: rushlight.zeros_like(self.scale))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).where(
            value >= 0, -math.inf
        )

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    _unfolded = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Folded):
    _unfolded = Cauchy
    mean = variance = property(lambda self: rushlight.full_like(self.scale, math.inf))
