"""Distributions of correlated vectors, and of covariance matrices."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._location import LOG_TWO_PI, standard_gamma
from rushlight.distributions._positive import Beta
from rushlight.distributions.constraints import positive, real
from rushlight.distributions.distribution import Distribution, Parametric
from rushlight.distributions.utils import (
    broadcast_all,
    diagonal_of,
    lazy_property,
)
from rushlight.nn.functional import normalize, pad


def log_determinant(factor: Tensor) -> Tensor:
    """Of the matrix that has this Cholesky factor."""
    return 2 * diagonal_of(factor).log().sum(-1)


def whitened_square(factor: Tensor, matrix: Tensor) -> Tensor:
    """The squared Frobenius norm of factor⁻¹ matrix."""
    return rushlight.linalg.solve_triangular(factor, matrix, upper=False).square().sum((-2, -1))


def _mahalanobis(factor: Tensor, vectors: Tensor) -> Tensor:
    # Vectors that share a factor become the columns of one system, so the factor is never copied.
    shape = rushlight.broadcast_shapes(factor.shape[:-1], vectors.shape)
    cut = len(shape) - (factor.dim() - 1)
    columns = vectors.expand(shape).reshape(math.prod(shape[:cut]), *shape[cut:]).movedim(0, -1)
    squares = rushlight.linalg.solve_triangular(factor, columns, upper=False).square().sum(-2)
    return squares.movedim(-1, 0).reshape(shape[:-1])


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrix.mT).squeeze(-2)


class _Covariant(Parametric):
    """Has a positive definite matrix, given in one of three forms."""

    _forms = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample = True

    def _set_matrix(self, matrices: Any, batch: Any, event_dim: int, validate_args: Any) -> None:
        given = [pair for pair in zip(self._forms, matrices, strict=True) if pair[1] is not None]
        if len(given) != 1 or given[0][1].dim() < 2:
            raise ValueError(f"exactly one of {', '.join(self._forms)} must be given, as matrices")
        ((name, matrix),) = given
        batch = rushlight.broadcast_shapes(batch, matrix.shape[:-2])
        vars(self)[name] = matrix.expand(*batch, -1, -1)
        self._broadcast_to(batch, matrix.shape[-1])
        Distribution.__init__(self, batch, matrix.shape[-event_dim:], validate_args)
        if name == "precision_matrix":
            matrix = rushlight.cholesky_inverse(rushlight.linalg.cholesky(matrix))
        is_factor = name == "scale_tril"
        self._unbroadcasted_scale_tril = matrix if is_factor else rushlight.linalg.cholesky(matrix)

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    _factor = property(lambda self: self._unbroadcasted_scale_tril)
    scale_tril = lazy_property(lambda self: self._batched(self._factor))
    covariance_matrix = lazy_property(lambda self: self._batched(self._factor @ self._factor.mT))
    precision_matrix = lazy_property(
        lambda self: self._batched(rushlight.cholesky_inverse(self._factor))
    )


class Gaussian(Parametric):
    """Subclasses give `_log_determinant` and `_distance`, the squared Mahalanobis one."""

    support, has_rsample = constraints.real_vector, True
    mean = mode = property(lambda self: self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._distance(self._checked(value) - self.loc)
        return -(self.event_shape[0] * LOG_TWO_PI + self._log_determinant + distance) / 2

    def entropy(self) -> Tensor:
        twice = self.event_shape[0] * (1 + LOG_TWO_PI) + self._log_determinant
        return twice.expand(self.batch_shape) / 2


class MultivariateNormal(Gaussian, _Covariant):
    arg_constraints = {"loc": constraints.real_vector, **_Covariant._forms}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if loc.dim() == 0:
            raise ValueError("loc must have at least one dimension")
        self.loc = loc
        matrices = covariance_matrix, precision_matrix, scale_tril
        self._set_matrix(matrices, loc.shape[:-1], 1, validate_args)

    def _broadcast_to(self, batch: Any, side: int) -> None:
        self.loc = self.loc.expand(*batch, side)

    variance = property(lambda self: self._factor.square().sum(-1).expand_as(self.loc))
    _log_determinant = property(lambda self: log_determinant(self._factor))

    def _distance(self, offsets: Tensor) -> Tensor:
        return _mahalanobis(self._factor, offsets)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.loc + _times(self._factor, self._noise(sample_shape, self.loc).normal_())


class LowRankMultivariateNormal(Gaussian):
    """The covariance is W Wᵀ + D. Woodbury's identity keeps the cost linear in the dimension."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(real, 2),
        "cov_diag": constraints.independent(positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        shapes = loc.shape, cov_factor.shape[:-1], cov_diag.shape
        if loc.dim() == 0 or len({shape[-1:] for shape in shapes}) != 1:
            raise ValueError(f"loc, cov_factor's rows and cov_diag must match, got {shapes}")
        shape = rushlight.broadcast_shapes(*shapes)
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._projection = cov_factor.mT / cov_diag.unsqueeze(-2)
        one = rushlight.eye(cov_factor.shape[-1], dtype=loc.dtype, device=loc.device)
        self._capacitance_tril = rushlight.linalg.cholesky(one + self._projection @ cov_factor)

    variance = property(lambda self: self.cov_factor.square().sum(-1) + self.cov_diag)
    scale_tril = _factor = property(lambda self: rushlight.linalg.cholesky(self.covariance_matrix))
    precision_matrix = property(lambda self: rushlight.cholesky_inverse(self.scale_tril))

    @property
    def covariance_matrix(self) -> Tensor:
        return self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()

    @property
    def _log_determinant(self) -> Tensor:
        return log_determinant(self._capacitance_tril) + self.cov_diag.log().sum(-1)

    def _distance(self, offsets: Tensor) -> Tensor:
        explained = _mahalanobis(self._capacitance_tril, _times(self._projection, offsets))
        return (offsets.square() / self.cov_diag).sum(-1) - explained

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        own = self._noise(sample_shape, self.loc)
        shared = own.new_empty((*own.shape[:-1], self.cov_factor.shape[-1])).normal_()
        return self.loc + _times(self.cov_factor, shared) + self.cov_diag.sqrt() * own.normal_()


class Wishart(_Covariant):
    support = constraints.positive_definite

    def __init__(
        self,
        df: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        dtype = next((matrix.dtype for matrix in matrices if matrix is not None), None)
        self.df = rushlight.as_tensor(df, dtype=dtype)
        self._set_matrix(matrices, self.df.shape, 2, validate_args)

    def _broadcast_to(self, batch: Any, side: int) -> None:
        self.df, self._side = self.df.expand(batch), side
        self.arg_constraints = {**self._forms, "df": constraints.greater_than(side - 1)}

    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)

    @property
    def mode(self) -> Tensor:
        excess = (self.df - self._side - 1)[..., None, None]
        return excess.masked_fill(excess <= 0, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        matrix, scales = self.covariance_matrix, diagonal_of(self.covariance_matrix)
        return self.df[..., None, None] * (
            matrix.square() + scales[..., None] * scales[..., None, :]
        )

    def _halves(self) -> Tensor:
        return (self.df[..., None] - rushlight.arange(self._side)) / 2

    def _log_normalizer(self) -> Tensor:
        volume = self._side * math.log(2) + log_determinant(self._factor)
        return self.df / 2 * volume + (self.df / 2).mvlgamma(self._side)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Bartlett's decomposition."""
        noise = self._noise(sample_shape, self.df)
        lengths = (2 * standard_gamma(self._halves(), noise.shape[:-1])).sqrt()
        factor = self._factor @ (noise.normal_().tril(-1) + lengths.diag_embed())
        return factor @ factor.mT

    def log_prob(self, value: Tensor) -> Tensor:
        root = rushlight.linalg.cholesky(self._checked(value))
        twice = (self.df - self._side - 1) * log_determinant(root) - whitened_square(
            self._factor, root
        )
        return twice / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        side = self._side
        mean_log = (
            self._halves().digamma().sum(-1) + side * math.log(2) + log_determinant(self._factor)
        )
        return self._log_normalizer() + (self.df * side - (self.df - side - 1) * mean_log) / 2


class LKJCholesky(Parametric):
    """Cholesky factors of correlation matrices, of density det^(concentration - 1)."""

    arg_constraints, support = {"concentration": positive}, constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"dim must be at least 2, got {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> tuple[Tensor, Tensor]:
        """Row i has a uniform direction, and off its diagonal a squared length that is Beta."""
        half_rank = rushlight.arange(1, self.dim).to(self.concentration) / 2
        return half_rank, self.concentration[..., None] + (self.dim - 1) / 2 - half_rank

    @rushlight.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        squares = pad(Beta(*self._rows(), False).sample(sample_shape), (1, 0))
        directions = normalize(self._noise(sample_shape, squares).normal_().tril(-1), dim=-1)
        return directions * squares.sqrt()[..., None] + (1 - squares).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._rows()
        logs = diagonal_of(self._checked(value))[..., 1:].log()
        return (2 * (b - 1) * logs - a * math.log(math.pi) - b.lgamma() + (a + b).lgamma()).sum(-1)
