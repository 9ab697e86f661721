"""Maps that know their inverse and the determinant of their Jacobian."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import (
    _sum_rightmost,
    diagonal_of,
    triangle_side,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from rushlight.nn.functional import logsigmoid, pad, softplus


def _same(a: Any, b: Any) -> bool:
    return bool((a == b).all() if isinstance(a, Tensor) or isinstance(b, Tensor) else a == b)


class Transform:
    """Subclasses define `_call` and `_inverse`. With `cache_size=1` the last pair is remembered."""

    bijective = False
    domain: Any
    codomain: Any
    sign: Any
    # The attributes that decide equality. Without them, only identity does.
    _fields: tuple[str, ...] | None = None

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("domain.event_dim and codomain.event_dim differ: ask for one of them")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def _remember(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def __call__(self, x: Tensor) -> Tensor:
        pair = self._cached_x_y
        return (pair if x is pair[0] else self._remember(x, self._call(x)))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        pair = self._cached_x_y
        return (pair if y is pair[1] else self._remember(self._inverse(y), y))[0]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        return shape

    def __eq__(self, other: object) -> bool:
        if self._fields is None or type(other) is not type(self):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _fields = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv, self.bijective = transform, transform.bijective

    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)
    sign = property(lambda self: self._inv.sign)

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self._inv.forward_shape(shape)


def widened(constraint: Any, count: int) -> Any:
    return constraints.independent(constraint, count) if count else constraint


class ComposeTransform(Transform):
    _fields = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        self.domain = self.codomain = constraints.real
        if parts:
            # The input's events must be wide enough for every part.
            needed = gained = 0
            for part in parts:
                needed = max(needed, part.domain.event_dim - gained)
                gained += part.codomain.event_dim - part.domain.event_dim
            first, last = parts[0].domain, parts[-1].codomain
            self.domain = widened(first, needed - first.event_dim)
            self.codomain = widened(last, needed + gained - last.event_dim)

    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, event_dim = [], self.domain.event_dim
        for at, part in enumerate(self.parts, 1):
            image, spare = (
                y if at == len(self.parts) else part(x),
                event_dim - part.domain.event_dim,
            )
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), spare))
            x, event_dim = image, spare + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else rushlight.zeros_like(x)

    def forward_shape(self, shape: Any) -> Any:
        return functools.reduce(lambda shape, part: part.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Treats some batch dimensions as part of the event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        base = self.base_transform = base_transform
        count = self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain, self.codomain = widened(base.domain, count), widened(base.codomain, count)
        self.bijective = base.bijective

    sign = property(lambda self: self.base_transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(terms, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Any) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.base_transform.inverse_shape(shape)


def _with_ending(shape: Any, old: Size, new: Size) -> Size:
    cut = len(shape) - len(old)
    if tuple(shape[cut:]) != old:
        raise ValueError(f"expected a shape that ends in {tuple(old)}, got {tuple(shape)}")
    return Size((*shape[:cut], *new))


class ReshapeTransform(Transform):
    bijective = True

    def __init__(self, in_shape: Any, out_shape: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"cannot reshape {tuple(in_shape)} to {tuple(out_shape)}")
        self.domain, self.codomain = (
            widened(constraints.real, len(x)) for x in (in_shape, out_shape)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.dim() - len(self.in_shape)])

    def forward_shape(self, shape: Any) -> Any:
        return _with_ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Any) -> Any:
        return _with_ending(shape, self.out_shape, self.in_shape)


class _Piecewise(Transform):
    """A different transform for each piece along `dim`."""

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int, *layout: Any) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(part.bijective for part in tseq)
        combine: Any = constraints.cat if layout else constraints.stack
        self.domain = combine([part.domain for part in tseq], dim, *layout)
        self.codomain = combine([part.codomain for part in tseq], dim, *layout)

    def _pieces(self, *tensors: Tensor) -> Any:
        return zip(self.transforms, *(x.unbind(self.dim) for x in tensors), strict=True)

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return rushlight.stack(pieces, self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([part(piece) for part, piece in self._pieces(x)])

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([part.inv(piece) for part, piece in self._pieces(y)])


class StackTransform(_Piecewise):
    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._joined([part.log_abs_det_jacobian(a, b) for part, a, b in self._pieces(x, y)])


class CatTransform(_Piecewise):
    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Any = None, cache_size: int = 0
    ) -> None:
        self.lengths = [1] * len(tseq) if lengths is None else list(lengths)
        super().__init__(tseq, dim, cache_size, self.lengths)

    def _pieces(self, *tensors: Tensor) -> Any:
        return zip(
            self.transforms, *(x.split(self.lengths, self.dim) for x in tensors), strict=True
        )

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return rushlight.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(a, b), self.event_dim - part.event_dim)
            for part, a, b in self._pieces(x, y)
        ]
        dim = self.dim % x.dim()
        return rushlight.cat(terms, dim) if dim < terms[0].dim() else sum(terms[1:], terms[0])


class _Increasing(Transform):
    bijective = True
    domain: Any = constraints.real
    sign: Any = 1
    _fields: tuple[str, ...] | None = ()


class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def open_unit_interval(p: Tensor) -> Tensor:
    limits = rushlight.finfo(p.dtype)
    return p.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Increasing):
    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return open_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return open_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


def _log_tanh_slope(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x + logsigmoid(2 * x))


class TanhTransform(_Increasing):
    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_tanh_slope(x)


class CumulativeDistributionTransform(_Increasing):
    codomain, _fields = constraints.unit_interval, None

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class _Broadcasting(Transform):
    """Its fields are numbers, or tensors that broadcast with the argument."""

    bijective = True

    def forward_shape(self, shape: Any) -> Any:
        fields = (getattr(self, name) for name in self._fields or ())
        return rushlight.broadcast_shapes(shape, *(getattr(x, "shape", ()) for x in fields))

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())
    _fields = ("exponent",)

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = rushlight.as_tensor(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    sign = property(lambda self: rushlight.as_tensor(self.scale).sign())
    _fields = ("loc", "scale", "event_dim")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_tensor(self.scale)
        terms = scale.abs().log().expand(self.forward_shape(x.shape))
        return _sum_rightmost(terms, self.event_dim)


class AbsTransform(Transform):
    domain, codomain, _fields = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    domain, codomain, _fields = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(SoftmaxTransform):
    """Each coordinate takes a share of what is left. Zeros give the uniform distribution."""

    bijective = True

    def _offsets(self, x: Tensor) -> Tensor:
        return rushlight.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = open_unit_interval((x - self._offsets(x)).sigmoid())
        return pad(shares, (0, 1), value=1) * pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        taken, left = y[..., :-1], y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        left = left.clamp(min=rushlight.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + logsigmoid(self._offsets(x) - x)).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Any) -> Any:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    domain, codomain, _fields = widened(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + diagonal_of(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + diagonal_of(y).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    codomain: Any = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(rushlight.linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """In each row, tanh(x) is the signed share of the unit length that is still left."""

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    def _length_left(self, y: Tensor) -> Tensor:
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1).sqrt()

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - rushlight.finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        left = pad((1 - shares[..., :-1].square()).sqrt().cumprod(-1), (1, 0), value=1)
        return (shares + rushlight.ones_like(diagonal_of(shares)).diag_embed()) * left

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._length_left(y)).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._length_left(y).log() + _log_tanh_slope(x)).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return Size((*shape[:-1], *[triangle_side(shape[-1], -1)] * 2))

    def inverse_shape(self, shape: Any) -> Any:
        return Size((*shape[:-2], math.comb(shape[-1], 2)))


__all__ = [name for name in dir() if name.endswith("Transform") and name[0] != "_"]
__all__ += ["identity_transform"]
