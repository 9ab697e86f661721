"""Probability distributions that can be sampled, scored and differentiated."""

# ruff: noqa: F401, F403, F405
import re

from rushlight._other_paths import add_paths as _add_paths
from rushlight.distributions import constraints, transforms, utils
from rushlight.distributions._derived import (
    HalfCauchy,
    HalfNormal,
    Independent,
    LogisticNormal,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from rushlight.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from rushlight.distributions._location import (
    Cauchy,
    GeneralizedPareto,
    Gumbel,
    Laplace,
    Normal,
    StudentT,
    Uniform,
    VonMises,
)
from rushlight.distributions._multivariate import (
    LKJCholesky,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from rushlight.distributions._positive import (
    Beta,
    Chi2,
    Dirichlet,
    Exponential,
    FisherSnedecor,
    Gamma,
    InverseGamma,
    Kumaraswamy,
    Pareto,
    Weibull,
)
from rushlight.distributions._relaxed import (
    ContinuousBernoulli,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from rushlight.distributions.constraint_registry import biject_to, transform_to
from rushlight.distributions.distribution import Distribution, ExponentialFamily
from rushlight.distributions.kl import kl_divergence, register_kl
from rushlight.distributions.transforms import *

__all__ = [name for name in dir() if name[0].isupper()]
__all__ += ["biject_to", "identity_transform", "kl_divergence", "register_kl", "transform_to"]

# Programs import each class from a module of its own, as in `distributions.half_normal`. That is
# the class's name in snake case, but for these.
_PATHS = {
    "ExponentialFamily": "exp_family",
    "FisherSnedecor": "fishersnedecor",
    "LKJCholesky": "lkj_cholesky",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}
for _name in __all__:
    if isinstance(_kind := globals()[_name], type) and issubclass(_kind, Distribution):
        _path = _PATHS.get(_name) or re.sub("(?<=.)([A-Z])", r"_\1", _name).lower()
        _add_paths(__name__, _path, _kind.__module__)
