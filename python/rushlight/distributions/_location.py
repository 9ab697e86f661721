"""Distributions on the real line, an interval or the circle, placed by a location and a scale."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints, transforms
from rushlight.distributions.constraints import dependent_property, positive, real
from rushlight.distributions.distribution import Parametric
from rushlight.distributions.utils import (
    euler_constant,
)

LOG_TWO_PI = math.log(2 * math.pi)


class _LocationScale(Parametric):
    """loc + scale * z, where subclasses describe the standard variable z."""

    arg_constraints, support, has_rsample = {"loc": real, "scale": positive}, real, True
    # Of z: the mean, the variance and the entropy. Its mode is zero.
    _standard: tuple[float, float, float]
    _draw: Any
    _log_density: Any
    _cdf: Any
    _quantile: Any

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, loc=loc, scale=scale)

    mode = property(lambda self: self.loc)
    variance = property(lambda self: self.scale.square() * self._standard[1])

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._standard[0] if self._standard[0] else self.loc

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.loc + self.scale * self._draw(self._noise(sample_shape, self.loc))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._standard[2]


class Normal(_LocationScale):
    _standard = 0, 1, (1 + LOG_TWO_PI) / 2
    _draw = staticmethod(lambda room: room.normal_())
    _log_density = staticmethod(lambda z: -(z.square() + LOG_TWO_PI) / 2)
    _cdf = staticmethod(lambda z: (-z / math.sqrt(2)).erfc() / 2)
    _quantile = staticmethod(lambda p: rushlight.special.ndtri(p))
    stddev = property(lambda self: self.scale)


class Cauchy(_LocationScale):
    _standard = math.nan, math.inf, math.log(4 * math.pi)
    _draw = staticmethod(lambda room: room.cauchy_())
    _log_density = staticmethod(lambda z: -z.square().log1p() - math.log(math.pi))
    _cdf = staticmethod(lambda z: z.atan() / math.pi + 0.5)
    _quantile = staticmethod(lambda p: (math.pi * (p - 0.5)).tan())


class Laplace(_LocationScale):
    _standard = 0, 2, 1 + math.log(2)
    _log_density = staticmethod(lambda z: -z.abs() - math.log(2))
    _cdf = staticmethod(lambda z: (1 - z.sign() * (-z.abs()).expm1()) / 2)
    _quantile = staticmethod(lambda p: (0.5 - p).sign() * (-(2 * p - 1).abs()).log1p())

    @staticmethod
    def _draw(room: Tensor) -> Tensor:
        u = room.uniform_(rushlight.finfo(room.dtype).eps - 1, 1)
        return -u.sign() * (-u.abs()).log1p()


def open_uniform(room: Tensor) -> Tensor:
    return transforms.open_unit_interval(room.uniform_())


class Gumbel(_LocationScale):
    _standard = euler_constant, math.pi**2 / 6, 1 + euler_constant
    _draw = staticmethod(lambda room: Gumbel._quantile(open_uniform(room)))
    _log_density = staticmethod(lambda z: -z - (-z).exp())
    _cdf = staticmethod(lambda z: (-(-z).exp()).exp())
    _quantile: Any = staticmethod(lambda p: -(-p.log()).log())


class Uniform(Parametric):
    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, Any]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    support = dependent_property(lambda self: constraints.interval(self.low, self.high))
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.low * math.nan)
    variance = property(lambda self: (self.high - self.low).square() / 12)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self._noise(sample_shape, self.low).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self.low <= self._checked(value)) & (value < self.high)
        return rushlight.where(is_inside, -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


def standard_gamma(concentration: Tensor, shape: Any) -> Tensor:
    return rushlight._standard_gamma(concentration.expand(shape))


def log_beta(a: Any, b: Any) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class StudentT(Parametric):
    arg_constraints = {"df": positive, "loc": real, "scale": positive}
    support, has_rsample = real, True

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, df=df, loc=loc, scale=scale)

    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))
    mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _log_width(self) -> Tensor:
        half = self.df.new_tensor(0.5)
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, half)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        z = self._noise(sample_shape, self.df).normal_()
        spread = standard_gamma(self.df / 2, z.shape) * 2 / self.df
        return self.loc + self.scale * z * spread.rsqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_width()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_width() + power * (power.digamma() - (self.df / 2).digamma())


class GeneralizedPareto(Parametric):
    arg_constraints, has_rsample = {"loc": real, "scale": positive, "concentration": real}, True

    def __init__(
        self, loc: Any, scale: Any, concentration: Any, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, loc=loc, scale=scale, concentration=concentration)

    mode = property(lambda self: self.loc)

    @dependent_property
    def support(self) -> Any:
        end = (self.loc - self.scale / self.concentration).masked_fill(
            self.concentration >= 0, math.inf
        )
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        xi = self.concentration
        return (self.loc + self.scale / (1 - xi)).masked_fill(xi >= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        xi = self.concentration
        return ((self.scale / (1 - xi)).square() / (1 - 2 * xi)).masked_fill(xi >= 0.5, math.nan)

    def _bent(self, function: Any, curvature: float, z: Tensor) -> Tensor:
        """function(xi * z) / xi, and its series where xi is zero."""
        xi, is_flat = self.concentration, self.concentration == 0
        exact = function(xi * z) / xi.masked_fill(is_flat, 1)
        return rushlight.where(is_flat, z + curvature * xi * z.square(), exact)

    def log_survival_function(self, value: Tensor) -> Tensor:
        return -self._bent(rushlight.log1p, -0.5, (self._checked(value) - self.loc) / self.scale)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self._noise(sample_shape, self.loc).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(rushlight.expm1, 0.5, -(-value).log1p())

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1


class VonMises(Parametric):
    """Angles. The variance is the circular one."""

    arg_constraints, support = {"loc": real, "concentration": positive}, real

    def __init__(self, loc: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set(validate_args, loc=loc, concentration=concentration)

    mean = mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        kappa = self.concentration
        return 1 - rushlight.special.i1e(kappa) / rushlight.special.i0e(kappa)

    def log_prob(self, value: Tensor) -> Tensor:
        kappa, cosine = self.concentration, (self._checked(value) - self.loc).cos()
        return kappa * (cosine - 1) - rushlight.special.i0e(kappa).log() - LOG_TWO_PI

    @rushlight.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution."""
        kappa = self.concentration.double()
        r = (1 + (1 + 4 * kappa.square()).sqrt()) / (2 * kappa)
        angle = self._noise(sample_shape, kappa).fill_(math.nan)
        pending = r.isfinite().expand(angle.shape)
        while pending.any():
            turn, test, side = rushlight.rand((3, *angle.shape), dtype=kappa.dtype).unbind()
            z = (math.pi * turn).cos()
            cosine = (1 + r * z) / (r + z)
            c = kappa * (r - cosine)
            accepted = pending & ~((c / test).log() + 1 < c)
            angle = rushlight.where(
                accepted, (side - 0.5).sign() * cosine.clamp(-1, 1).acos(), angle
            )
            pending = pending & ~accepted
        return ((angle + self.loc + math.pi) % (2 * math.pi) - math.pi).to(self.loc.dtype)
