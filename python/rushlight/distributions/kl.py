"""Kullback-Leibler divergences in closed form, looked up by the classes of both distributions."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions._derived import Independent, TransformedDistribution
from rushlight.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    OneHotCategorical,
    Poisson,
    finite,
)
from rushlight.distributions._location import (
    LOG_TWO_PI,
    Cauchy,
    Gumbel,
    Laplace,
    Normal,
    Uniform,
    log_beta,
)
from rushlight.distributions._multivariate import Gaussian, whitened_square
from rushlight.distributions._positive import (
    Beta,
    Dirichlet,
    Exponential,
    Gamma,
    Pareto,
    log_multivariate_beta,
)
from rushlight.distributions._relaxed import ContinuousBernoulli
from rushlight.distributions.distribution import Distribution, ExponentialFamily
from rushlight.distributions.utils import (
    _sum_rightmost,
    euler_constant,
)
from rushlight.nn.functional import logsigmoid

_KL_REGISTRY: dict[tuple[type, type], Any] = {}


def register_kl(type_p: type, type_q: type) -> Any:
    """Decorates a function of two distributions. The most specific pair of classes wins."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl takes two classes, got {type_p!r} and {type_q!r}")

    def register(function: Any) -> Any:
        _KL_REGISTRY[type_p, type_q] = function
        return function

    return register


def _unknown(p: Any, q: Any) -> NotImplementedError:
    return NotImplementedError(
        f"no KL(p || q) is known for this {type(p).__name__} and {type(q).__name__}"
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _KL_REGISTRY:
            return _KL_REGISTRY[pair](p, q)
    raise _unknown(p, q)


@register_kl(Normal, Normal)
def _normals(p: Any, q: Any) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio - 1 - ratio.log() + ((p.loc - q.loc) / q.scale).square()) / 2


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Any, q: Any) -> Tensor:
    gap = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (gap / (4 * p.scale * q.scale)).log1p()


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the events' shapes differ: {p.event_shape} and {q.event_shape}")
    spread = whitened_square(q._factor, p._factor) - p.event_shape[0]
    return (spread + q._distance(p.loc - q.loc) + q._log_determinant - p._log_determinant) / 2


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Any, q: Any) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_multivariate_beta(b) - log_multivariate_beta(a) + ((a - b) * p._mean_log).sum(-1)


def _weighted_gap(p: Tensor, log_p: Tensor, log_q: Tensor, is_impossible: Tensor) -> Tensor:
    return (p * (finite(log_p) - finite(log_q))).masked_fill(is_impossible & (p > 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Any, q: Any) -> Tensor:
    return _weighted_gap(p.probs, p.logits, q.logits, q.probs == 0).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Any, q: Any) -> Tensor:
    ones = _weighted_gap(p.probs, logsigmoid(p.logits), logsigmoid(q.logits), q.probs == 0)
    return ones + _weighted_gap(
        1 - p.probs, logsigmoid(-p.logits), logsigmoid(-q.logits), q.probs == 1
    )


@register_kl(Binomial, Binomial)
def _binomials(p: Any, q: Any) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q)
    return (p.total_count * _bernoullis(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Independent, Independent)
def _independents(p: Any, q: Any) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: Any, q: Any) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: Any, q: Any) -> Tensor:
    if type(p) is not type(q):
        raise _unknown(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent_plane(q._natural_params)


def _infinite(p: Any, q: Any) -> Tensor:
    return p.mean.new_full(rushlight.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


register_kl(Poisson, Bernoulli)(_infinite)
register_kl(Poisson, Binomial)(_infinite)
register_kl(Poisson, Poisson)(lambda p, q: p.rate.xlogy(p.rate / q.rate) - p.rate + q.rate)
register_kl(Bernoulli, Poisson)(lambda p, q: q.rate - p.probs.xlogy(q.rate) - p.entropy())
register_kl(Geometric, Geometric)(lambda p, q: _bernoullis(p, q) / p.probs)

# The other pairs are minus p's entropy, minus the mean under p of q's log-density. That needs a few
# expectations under p, which the tables below give for each class that has them in closed form.


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


_MEAN_LOG: dict[type, Any] = {
    Beta: lambda p: p._dirichlet._mean_log[..., 0],
    Exponential: lambda p: -euler_constant - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _mean_log_between(p.low, p.high),
}
_MEAN_LOG_COMPLEMENT: dict[type, Any] = {
    Beta: lambda p: p._dirichlet._mean_log[..., 1],
    Uniform: lambda p: _mean_log_between(1 - p.high, 1 - p.low),
}
# log E exp(-x / s)
_LOG_DECAY: dict[type, Any] = {
    Exponential: lambda p, s: -(1 / (s * p.rate)).log1p(),
    Gamma: lambda p, s: -p.concentration * (1 / (s * p.rate)).log1p(),
    Gumbel: lambda p, s: (1 + p.scale / s).lgamma() - p.loc / s,
    Normal: lambda p, s: (p.scale / s).square() / 2 - p.loc / s,
    Uniform: lambda p, s: (
        (-s * ((p.low - p.high) / s).expm1() / (p.high - p.low)).log() - p.low / s
    ),
}
# E |x - loc - d|
_MEAN_DISTANCE: dict[type, Any] = {
    Laplace: lambda p, d: d.abs() + p.scale * (-d.abs() / p.scale).exp(),
    Normal: lambda p, d: (
        d * (d / p.scale / math.sqrt(2)).erf()
        + p.scale * math.sqrt(2 / math.pi) * (-(d / p.scale).square() / 2).exp()
    ),
}


def _expect(table: dict[type, Any], p: Any, *args: Any) -> Tensor:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)(p, *args)


def _gamma_score(p: Any, q: Any) -> Tensor:
    shape, rate = q.concentration, q.rate
    return shape * rate.log() - shape.lgamma() + (shape - 1) * _expect(_MEAN_LOG, p) - rate * p.mean


def _beta_score(p: Any, q: Any) -> Tensor:
    a, b = q._both
    return (
        (a - 1) * _expect(_MEAN_LOG, p)
        + (b - 1) * _expect(_MEAN_LOG_COMPLEMENT, p)
        - log_beta(a, b)
    )


def _gumbel_score(p: Any, q: Any) -> Tensor:
    tail = (q.loc / q.scale + _expect(_LOG_DECAY, p, q.scale)).exp()
    return (q.loc - p.mean) / q.scale - tail - q.scale.log()


def _normal_score(p: Any, q: Any) -> Tensor:
    return (
        -((p.variance + (p.mean - q.loc).square()) / q.variance + q.variance.log() + LOG_TWO_PI) / 2
    )


def _laplace_score(p: Any, q: Any) -> Tensor:
    return -_expect(_MEAN_DISTANCE, p, q.loc - p.loc) / q.scale - (2 * q.scale).log()


def _pareto_score(p: Any, q: Any) -> Tensor:
    return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _expect(_MEAN_LOG, p)


def _ends(distribution: Any) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _by_score(score: Any, is_known: bool, p: Any, q: Any) -> Tensor:
    (low, high), (least, most), infinite = _ends(p), _ends(q), _infinite(p, q)
    escapes = rushlight.as_tensor(low < least) | (high > most)
    if escapes.all():
        return infinite
    if not is_known:
        raise _unknown(p, q)
    return infinite.where(escapes, -p.entropy() - score(p, q))


# For each class of q: the mean of its log-density, and the table that this reads, if any.
_SCORES: dict[type, tuple[Any, Any]] = {
    Beta: (_beta_score, _MEAN_LOG_COMPLEMENT),
    ContinuousBernoulli: (lambda p, q: q.logits * p.mean - q._log_normalizer, None),
    Exponential: (lambda p, q: q.rate.log() - q.rate * p.mean, None),
    Gamma: (_gamma_score, _MEAN_LOG),
    Gumbel: (_gumbel_score, _LOG_DECAY),
    Laplace: (_laplace_score, _MEAN_DISTANCE),
    Normal: (_normal_score, None),
    Pareto: (_pareto_score, _MEAN_LOG),
    Uniform: (lambda p, q: -q.entropy(), None),
}
for _p, (_q, (_score, _table)) in itertools.product(_SCORES, _SCORES.items()):
    _rule = functools.partial(_by_score, _score, _table is None or _p in _table)
    _KL_REGISTRY.setdefault((_p, _q), _rule)
