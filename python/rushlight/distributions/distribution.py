"""What all distributions share: shapes, validation and broadcasting."""

from __future__ import annotations

import copy
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import _sum_rightmost, broadcast_all, lazy_property


class Distribution:
    """Samples have the shape sample_shape + batch_shape + event_shape."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"expected True or False, got {value!r}")
        Distribution._validate_args = value

    def __init__(
        self, batch_shape: Any = (), event_shape: Any = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = isinstance(getattr(type(self), name, None), lazy_property)
            if not constraints.is_dependent(constraint) and (name in vars(self) or not is_derived):
                self._require(constraint, getattr(self, name), f"parameter {name}")

    def _require(self, constraint: Any, value: Tensor, what: str) -> None:
        holds = rushlight.as_tensor(constraint.check(value))
        while wrapper := rushlight._C._transforms.peek(holds):  # Under vmap, all rows at once.
            holds = wrapper[1]
        if not (holds.is_meta or holds.all()):
            raise ValueError(
                f"Expected {what} of {type(self).__name__} to satisfy the constraint "
                f"{constraint}, but found invalid values:\n{value}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a tensor, got a {type(value).__name__}")
        shape = self._extended_shape()
        pairs = zip(reversed(value.shape), reversed(shape), strict=False)
        event = value.shape[value.dim() - len(self.event_shape) :]
        if event != self.event_shape or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"a value of shape {tuple(value.shape)} does not fit {tuple(shape)}")
        if self.support is not None:
            self._require(self.support, value, "the value, as a sample")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Any = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(f"{type(self).__name__} needs an expand of its own")
        return object.__new__(type(self)) if _instance is None else _instance

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        raise self._lacks("expand")

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with rushlight.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """A sample that is differentiable in the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        parts = (f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in given.items())
        return f"{type(self).__name__}({', '.join(parts)})"


class Parametric(Distribution):
    """Its parameters are the attributes that `arg_constraints` names, each of the batch's shape."""

    def __getattr__(self, name: str) -> Any:
        # For type checkers, which do not see the attributes that `_set` makes.
        return object.__getattribute__(self, name)

    def _set(self, validate_args: bool | None, **scalars: Any) -> None:
        values = broadcast_all(*scalars.values())
        vars(self).update(zip(scalars, values, strict=True))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    def _noise(self, sample_shape: Any, model: Tensor) -> Tensor:
        """Room for a sample's random numbers."""
        return model.new_empty(self._extended_shape(sample_shape))

    def _listed(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape(values.shape[:1])) if expand else values

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        wider = copy.copy(self) if _instance is None else _instance
        vars(wider).update(vars(self) | vars(wider), _batch_shape=Size(batch_shape))
        for name in vars(self).keys() & self.arg_constraints.keys():
            value = getattr(self, name)
            setattr(
                wider, name, value.expand((*batch_shape, *value.shape[len(self.batch_shape) :]))
            )
        return wider


class ExponentialFamily(Distribution):
    """Entropy and KL divergence follow from the gradient of a subclass's `_log_normalizer`."""

    _natural_params: Any
    _mean_carrier_measure: Any

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    def _tangent_plane(self, at: Any) -> Tensor:
        """The log-normaliser's linear approximation, at other natural parameters."""
        with rushlight.enable_grad():
            own = [x.clone().requires_grad_() for x in self._natural_params]
            height = self._log_normalizer(*own)
            slopes = rushlight.autograd.grad(height.sum(), own, create_graph=True)
        for start, end, slope in zip(own, at, slopes, strict=True):
            height = height + _sum_rightmost(
                (end - start) * slope, start.dim() - len(self.batch_shape)
            )
        return height

    def entropy(self) -> Tensor:
        return self._tangent_plane([0] * len(self._natural_params)) - self._mean_carrier_measure
