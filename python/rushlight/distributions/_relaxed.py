"""Continuous relatives of the Bernoulli and categorical distributions."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints, transforms
from rushlight.distributions._derived import TransformedDistribution
from rushlight.distributions._discrete import Binary, Categories
from rushlight.distributions.constraints import real
from rushlight.distributions.distribution import Parametric
from rushlight.distributions.utils import (
    clamp_probs,
)
from rushlight.nn.functional import logsigmoid


class ContinuousBernoulli(Binary):
    """A density on [0, 1] that is proportional to exp(logits * x).

    Its closed forms cancel near logits of zero, so they run in float64, and a series takes over
    below `_NEAR_ZERO`. That makes `lims` unnecessary.
    """

    support, has_rsample = constraints.unit_interval, True
    _NEAR_ZERO = 1e-3

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)

    def _either(self, closed: Any, series: Any) -> Tensor:
        t = self.logits.double()
        is_near = t.abs() < self._NEAR_ZERO
        return series(t).where(is_near, closed(t.masked_fill(is_near, 1))).to(self.logits.dtype)

    @property
    def _log_normalizer(self) -> Tensor:
        return self._either(
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(), lambda t: t / 2 + t * t / 24
        )

    @property
    def mean(self) -> Tensor:
        return self._either(lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t, lambda t: 0.5 + t / 12)

    @property
    def variance(self) -> Tensor:
        return self._either(
            lambda t: t**-2 - (t / 2).sinh() ** -2 / 4, lambda t: 1 / 12 - t * t / 240
        )

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self._noise(sample_shape, self.logits).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_normalizer

    def cdf(self, value: Tensor) -> Tensor:
        x = self._checked(value).clamp(0, 1)
        return self._either(
            lambda t: (t * x).expm1() / t.expm1(), lambda t: x - t * x * (1 - x) / 2
        )

    def icdf(self, value: Tensor) -> Tensor:
        p = value
        return self._either(
            lambda t: (p * t.expm1()).log1p() / t, lambda t: p + t * p * (1 - p) / 2
        )

    def entropy(self) -> Tensor:
        return self._log_normalizer - self.logits * self.mean


class _Tempered(Parametric):
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = rushlight.as_tensor(temperature)
        super().__init__(probs, logits, validate_args)


class LogitRelaxedBernoulli(_Tempered, Binary):
    support = real

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        u = clamp_probs(self._noise(sample_shape, self.logits).uniform_())
        return (self.logits + u.logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        z = self.logits - self._checked(value) * self.temperature
        return self.temperature.log() + logsigmoid(z) + logsigmoid(-z)


class ExpRelaxedCategorical(_Tempered, Categories):
    support = constraints.real_vector

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        u = clamp_probs(self._noise(sample_shape, self.logits).uniform_())
        return ((self.logits - (-u.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, z = self._num_events, self.logits - self._checked(value) * self.temperature
        return z.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Relaxed(TransformedDistribution):
    _base: Any
    _link: Any

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = self._base(temperature, probs, logits, validate_args)
        super().__init__(base, self._link(), validate_args)

    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)


class RelaxedBernoulli(_Relaxed):
    arg_constraints, support = Binary.arg_constraints, constraints.unit_interval
    _base, _link = LogitRelaxedBernoulli, transforms.SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    arg_constraints, support = Categories.arg_constraints, constraints.simplex
    _base, _link = ExpRelaxedCategorical, transforms.ExpTransform
