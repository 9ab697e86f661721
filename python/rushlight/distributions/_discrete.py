"""Distributions of counts and categories."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.constraints import dependent_property, nonnegative, positive, real
from rushlight.distributions.distribution import Parametric
from rushlight.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from rushlight.nn.functional import logsigmoid, one_hot


def _one_of(probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be given, but not both")
    return {"probs": probs} if logits is None else {"logits": logits}


def finite(logs: Tensor) -> Tensor:
    """So that a logarithm of zero, times zero, is zero."""
    return logs.clamp(min=rushlight.finfo(logs.dtype).min)


class Binary(Parametric):
    """Has a chance of success, given as `probs` or as `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": real}

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, **_one_of(probs, logits))

    probs = lazy_property(lambda self: logits_to_probs(self.logits, is_binary=True))
    logits = lazy_property(lambda self: probs_to_logits(self.probs, is_binary=True))
    param_shape = property(lambda self: self.batch_shape)

    def _log_chance(self, successes: Any, failures: Any) -> Tensor:
        logits = self.logits
        return successes * finite(logsigmoid(logits)) + failures * finite(logsigmoid(-logits))


class Bernoulli(Binary):
    support, has_enumerate_support = constraints.boolean, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: self.probs.round().masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(self.probs.new_tensor([0, 1]), expand)


class Geometric(Binary):
    """The failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: rushlight.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require(positive, self.probs, "parameter probs")

    def sample(self, sample_shape: Any = ()) -> Tensor:
        u = self._noise(sample_shape, self.probs).uniform_(
            rushlight.finfo(self.probs.dtype).tiny, 1
        )
        return (u.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return rushlight.special.xlog1py(self._checked(value), -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)


class _Counted(Binary):
    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, chance),) = _one_of(probs, logits).items()
        (chance,) = broadcast_all(chance)
        count = rushlight.as_tensor(total_count, dtype=chance.dtype, device=chance.device)
        self._set(validate_args, total_count=count, **{name: chance})


class Binomial(_Counted):
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Binary.arg_constraints}
    support = dependent_property(
        lambda self: constraints.integer_interval(0, self.total_count), is_discrete=True
    )
    has_enumerate_support = True
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: (self.mean + self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return rushlight.binomial(
            *(x.detach().expand(shape) for x in (self.total_count, self.probs))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + self._log_chance(value, failures)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count
        if count.min() != count.max():
            raise self._lacks("enumerate_support or entropy where total_count varies")
        return self._listed(rushlight.arange(int(count.max()) + 1).to(count), expand)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)


class NegativeBinomial(_Counted):
    """The successes before `total_count` failures."""

    arg_constraints = {
        "total_count": nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": real,
    }
    support = constraints.nonnegative_integer
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean * (1 + self.logits.exp()))

    @rushlight.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        count = self.total_count.expand(self._extended_shape(sample_shape))
        return rushlight.poisson(rushlight._standard_gamma(count) * self.logits.exp())

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.total_count
        ways = (count + self._checked(value)).lgamma() - count.lgamma() - (value + 1).lgamma()
        return ways.masked_fill(count + value == 0, 0) + self._log_chance(value, count)


class Poisson(Parametric):
    arg_constraints, support = {"rate": nonnegative}, constraints.nonnegative_integer
    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return rushlight.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value).xlogy(self.rate) - self.rate - (value + 1).lgamma()


class Categories(Parametric):
    """Has the weights of some categories in a last dimension, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _has_vector_events = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = _one_of(probs, logits).items()
        if given.dim() == 0:
            raise ValueError(f"`{name}` must have at least one dimension")
        is_log = probs is None
        vars(self)[name] = (
            given - given.logsumexp(-1, True) if is_log else given / given.sum(-1, True)
        )
        self._num_events = given.shape[-1]
        event_shape = given.shape[-1:] if self._has_vector_events else ()
        super().__init__(given.shape[:-1], event_shape, validate_args)

    probs = lazy_property(lambda self: logits_to_probs(self.logits))
    logits = lazy_property(lambda self: probs_to_logits(self.probs))
    param_shape = property(lambda self: Size((*self.batch_shape, self._num_events)))

    def _draw(self, sample_shape: Any) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        drawn = rushlight.multinomial(rows, math.prod(sample_shape), True)
        return drawn.T.reshape((*sample_shape, *self.batch_shape))

    def _logits_at(self, index: Tensor) -> Tensor:
        shape = rushlight.broadcast_shapes(index.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, index.long().expand(shape)[..., None])[
            ..., 0
        ]

    def _entropy_of_one(self) -> Tensor:
        return -(self.probs * finite(self.logits)).sum(-1)


class Categorical(Categories):
    has_enumerate_support, _has_vector_events = True, False
    support = dependent_property(
        lambda self: constraints.integer_interval(0, self._num_events - 1), is_discrete=True
    )
    mean = variance = property(lambda self: self.probs.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._logits_at(self._checked(value))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(rushlight.arange(self._num_events), expand)


class OneHotCategorical(Categories):
    support, has_enumerate_support = constraints.one_hot, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._encoded(self.probs.argmax(-1)))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def _encoded(self, index: Tensor) -> Tensor:
        return one_hot(index, self._num_events).to(self.probs)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._encoded(self._draw(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._logits_at(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(self._encoded(rushlight.arange(self._num_events)), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A sample has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Categories):
    support = dependent_property(
        lambda self: constraints.multinomial(self.total_count), is_discrete=True, event_dim=1
    )
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise self._lacks(f"total_count but an int; got {total_count!r}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        drawn = self._draw((self.total_count, *sample_shape)).movedim(0, -1)
        counts = drawn.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, drawn, rushlight.ones_like(drawn)).to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        terms = self._checked(value) * self.logits.where(value != 0, 0) - (value + 1).lgamma()
        return terms.sum(-1) + (value.sum(-1) + 1).lgamma()

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._entropy_of_one() - math.lgamma(self.total_count + 1) + repeats
        )
