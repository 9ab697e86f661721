"""Distributions of positive numbers and of proportions."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._location import log_beta, open_uniform, standard_gamma
from rushlight.distributions.constraints import dependent_property, nonnegative, positive
from rushlight.distributions.distribution import Parametric
from rushlight.distributions.utils import (
    euler_constant,
)
from rushlight.nn.functional import one_hot


def _gamma_entropy(shape: Tensor) -> Tensor:
    return shape + shape.lgamma() + (1 - shape) * shape.digamma()


def _pole(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A moment that is infinite unless the denominator is positive."""
    return numerator / denominator.clamp(min=0)


class Exponential(Parametric):
    arg_constraints, support, has_rsample = {"rate": positive}, nonnegative, True

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: rushlight.zeros_like(self.rate))
    variance = property(lambda self: self.rate**-2)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._noise(sample_shape, self.rate).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class _ShapeAndRate(Parametric):
    arg_constraints, has_rsample = {"concentration": positive, "rate": positive}, True

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, concentration=concentration, rate=rate)

    def _gamma_sample(self, sample_shape: Any) -> Tensor:
        value = standard_gamma(self.concentration, self._extended_shape(sample_shape)) / self.rate
        return value.clamp(min=rushlight.finfo(value.dtype).tiny)

    def _gamma_log_prob(self, value: Tensor) -> Tensor:
        shape, rate = self.concentration, self.rate
        return shape * rate.log() + (shape - 1).xlogy(value) - rate * value - shape.lgamma()


class Gamma(_ShapeAndRate):
    support = nonnegative
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).clamp(min=0) / self.rate)
    variance = property(lambda self: self.mean / self.rate)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._gamma_sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._gamma_log_prob(
            self._checked(rushlight.as_tensor(value, dtype=self.rate.dtype))
        )

    def cdf(self, value: Tensor) -> Tensor:
        return rushlight.igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        return _gamma_entropy(self.concentration) - self.rate.log()


class Chi2(Gamma):
    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    df = property(lambda self: 2 * self.concentration)


class InverseGamma(_ShapeAndRate):
    support = positive
    mean = property(lambda self: _pole(self.rate, self.concentration - 1))
    mode = property(lambda self: self.rate / (self.concentration + 1))
    variance = property(lambda self: _pole(self.mean.square(), self.concentration - 2))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return 1 / self._gamma_sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._gamma_log_prob(1 / self._checked(value)) - 2 * value.log()

    def cdf(self, value: Tensor) -> Tensor:
        return rushlight.igammac(self.concentration, self.rate / self._checked(value))

    def entropy(self) -> Tensor:
        return (
            _gamma_entropy(self.concentration) - 2 * self.concentration.digamma() + self.rate.log()
        )


class FisherSnedecor(Parametric):
    arg_constraints, support, has_rsample = {"df1": positive, "df2": positive}, positive, True

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, df1=df1, df2=df2)

    mean = property(lambda self: (self.df2 / (self.df2 - 2)).masked_fill(self.df2 <= 2, math.nan))

    @property
    def mode(self) -> Tensor:
        m, n = self.df1, self.df2
        return ((m - 2) * n / (m * (n + 2))).masked_fill(m <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return (2 * self.mean.square() * (m + n - 2) / (m * (n - 4))).masked_fill(n <= 4, math.nan)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        top, bottom = (
            Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2)
        )
        return (top / bottom).clamp(min=rushlight.finfo(top.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)


class Pareto(Parametric):
    arg_constraints, has_rsample = {"alpha": positive, "scale": positive}, True

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, scale=scale, alpha=alpha)

    support = dependent_property(lambda self: constraints.greater_than_eq(self.scale))
    mean = property(lambda self: _pole(self.alpha * self.scale, self.alpha - 1))
    mode = property(lambda self: self.scale)
    variance = property(lambda self: _pole(self.mean.square() / self.alpha, self.alpha - 2))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return (
            self.scale * (self._noise(sample_shape, self.alpha).exponential_() / self.alpha).exp()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / self._checked(value)).log() - self.alpha * (value / self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return 1 - (self.scale / self._checked(value)) ** self.alpha

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(Parametric):
    arg_constraints = {"scale": positive, "concentration": positive}
    support, has_rsample = positive, True

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, scale=scale, concentration=concentration)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    def _from_exponential(self, value: Tensor) -> Tensor:
        return self.scale * value ** (1 / self.concentration)

    mean = property(lambda self: self._moment(1))
    mode = property(lambda self: self._from_exponential((1 - 1 / self.concentration).clamp(min=0)))
    variance = property(lambda self: self._moment(2) - self.mean.square())

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._from_exponential(self._noise(sample_shape, self.scale).exponential_())

    def log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, self._checked(value) / self.scale
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._checked(value) / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._from_exponential(-(-value).log1p())

    def entropy(self) -> Tensor:
        k = self.concentration
        return euler_constant * (1 - 1 / k) + (self.scale / k).log() + 1


def _dirichlet_sample(concentration: Tensor) -> Tensor:
    """The exact draw, plus a term of value zero that carries the pathwise derivative."""
    alpha = concentration.detach()
    x = rushlight._sample_dirichlet(alpha)
    if not (concentration.requires_grad and rushlight.is_grad_enabled()):
        return x
    slope = rushlight._dirichlet_grad(x, alpha, alpha.sum(-1, True).expand_as(alpha))
    push = slope * (concentration - alpha)
    return x + (push - x * push.sum(-1, True))


def log_multivariate_beta(alpha: Tensor) -> Tensor:
    return alpha.lgamma().sum(-1) - alpha.sum(-1).lgamma()


class Dirichlet(Parametric):
    arg_constraints = {"concentration": constraints.independent(positive, 1)}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.dim() == 0:
            raise ValueError("a Dirichlet's concentration needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    _total = property(lambda self: self.concentration.sum(-1, True))
    _mean_log = property(lambda self: self.concentration.digamma() - self._total.digamma())
    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = one_hot(excess.argmax(-1), excess.shape[-1])
        is_hollow = (self.concentration < 1).all(-1, True)
        return rushlight.where(is_hollow, corner, excess / excess.sum(-1, True))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return _dirichlet_sample(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        alpha = self.concentration
        return (alpha - 1).xlogy(self._checked(value)).sum(-1) - log_multivariate_beta(alpha)

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return log_multivariate_beta(alpha) - ((alpha - 1) * self._mean_log).sum(-1)


class _TwoConcentrations(Parametric):
    arg_constraints = {"concentration1": positive, "concentration0": positive}
    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, concentration1=concentration1, concentration0=concentration0)

    _both = property(lambda self: (self.concentration1, self.concentration0))


class Beta(_TwoConcentrations):
    _dirichlet = property(lambda self: Dirichlet(rushlight.stack(self._both, -1), False))
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(rushlight.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class Kumaraswamy(_TwoConcentrations):
    def _moment(self, n: int) -> Tensor:
        a, b = self._both
        return b * log_beta(1 + n / a, b).exp()

    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self.mean.square())

    @property
    def mode(self) -> Tensor:
        a, b = self._both
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(1 - open_uniform(self._noise(sample_shape, self.concentration0)))

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._both
        return (a * b).log() + (a - 1).xlogy(self._checked(value)) + (b - 1).xlogy(1 - value**a)

    def cdf(self, value: Tensor) -> Tensor:
        a, b = self._both
        return 1 - (1 - self._checked(value) ** a) ** b

    def icdf(self, value: Tensor) -> Tensor:
        a, b = self._both
        return (-((-value).log1p() / b).expm1()) ** (1 / a)

    def entropy(self) -> Tensor:
        a, b = self._both
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()
