"""Distributions, transforms and divergences against PyTorch, and samples against their moments."""

import itertools

import pytest
import torch

import rushlight
from rushlight import distributions
from tests.programs import agrees, refused, run_child

pytestmark = pytest.mark.filterwarnings("ignore")

A, B, P, WEIGHTS = [1.5, 3.0], [2.5, 6.0], [0.3, 0.8], [[1.0, 2.0, 4.0], [3.0, 0.5, 1.0]]
MATRIX = [[2.0, 0.5], [0.5, 1.0]]
PARAMETERS = {
    **dict.fromkeys(["Beta", "Cauchy", "Gamma", "Gumbel", "Kumaraswamy", "Laplace"], (A, B)),
    **dict.fromkeys(["LogisticNormal", "Normal", "Uniform", "VonMises", "Weibull"], (A, B)),
    **dict.fromkeys(["Chi2", "Exponential", "HalfCauchy", "HalfNormal", "Poisson"], (A,)),
    **dict.fromkeys(["Bernoulli", "ContinuousBernoulli", "Geometric"], (P,)),
    **dict.fromkeys(["Categorical", "Dirichlet", "OneHotCategorical"], (WEIGHTS,)),
    "Binomial": (4, P),
    "FisherSnedecor": (B, [20.0, 30.0]),
    "GeneralizedPareto": (A, B, [-0.3, 0.1]),
    "InverseGamma": ([9.0, 12.0], B),
    "LKJCholesky": (4, A),
    "LowRankMultivariateNormal": (A, WEIGHTS, B),
    "LogNormal": (A, [0.3, 0.4]),
    "Multinomial": (5, WEIGHTS),
    "MultivariateNormal": ([A, B, P], None, MATRIX),
    "NegativeBinomial": (B, None, P),
    "OneHotCategoricalStraightThrough": (None, WEIGHTS),
    "Pareto": (A, [9.0, 12.0]),
    "RelaxedBernoulli": ([0.7], P),
    "RelaxedOneHotCategorical": ([0.7], WEIGHTS),
    "StudentT": ([9.0, 12.0], A, B),
    "Wishart": (B, MATRIX),
}
# These draw in another order than PyTorch's, so a seed gives other samples.
OWN_DRAWS = {"LKJCholesky", "VonMises", "Wishart"}
each_family = pytest.mark.parametrize("name", PARAMETERS)


def dtype_for(t, name):
    return t.float32 if name == "GeneralizedPareto" else t.float64  # PyTorch's takes no other.


def make(t, name, scale=1.0):
    args = [
        (scale * t.tensor(x, dtype=dtype_for(t, name))).requires_grad_()
        if isinstance(x, list)
        else x
        for x in PARAMETERS[name]
    ]
    return getattr(t.distributions, name)(*args), [x for x in args if isinstance(x, t.Tensor)]


def rounded(value):
    """PyTorch's constants and polynomials are good to single precision in places."""
    return value.detach().float()


@each_family
def test_statistics(name):
    torch.manual_seed(0)
    value = make(torch, name)[0].sample((3,)).tolist()
    questions = [
        lambda d, x, what=what: getattr(d, what) for what in ("mean", "variance", "stddev")
    ]
    questions += [lambda d, x: d.entropy(), lambda d, x: d.cdf(x), lambda d, x: d.icdf(d.cdf(x))]
    questions += [lambda d, x: d.enumerate_support(), lambda d, x: d.log_prob(x)]
    if name != "Kumaraswamy":  # PyTorch's is NaN.
        questions.append(lambda d, x: d.mode)

    def answer(t, question, expands):
        d = make(t, name)[0]
        d = d.expand((1, *d.batch_shape)) if expands else d
        return (
            rounded(question(d, t.tensor(value, dtype=dtype_for(t, name)))),
            d.event_shape,
            d.has_rsample,
        )

    for question, expands in itertools.product(questions, [False, True]):
        try:
            answer(torch, question, expands)
        except (NotImplementedError, AttributeError):
            continue
        agrees(answer)(question, expands)


@pytest.mark.parametrize("name", sorted(PARAMETERS.keys() - OWN_DRAWS))
@agrees
def test_samples_and_their_gradients(t, name):
    d, parameters = make(t, name)
    t.manual_seed(0)
    x = d.sample((4,))
    score = d.log_prob(x).sum() + (d.rsample((2,)).sin().sum() if d.has_rsample else 0)
    grads = t.autograd.grad(score, parameters, materialize_grads=True)
    # PyTorch approximates the derivatives of gamma draws to three digits.
    return rounded(x), x.dtype, x.requires_grad, [grad.half() for grad in grads]


@each_family
def test_samples_have_the_moments(name):
    rushlight.manual_seed(0)
    d = make(rushlight, name)[0]
    x = d.sample((20_000,))
    assert d.support.check(x).all()
    if name == "LKJCholesky":  # Each correlation is a Beta variable on (-1, 1).
        spread = (x @ x.mT)[..., 3, 1].var(0)
        assert rushlight.allclose(spread, 1 / (2 * d.concentration + 3), 0.05)
    elif name == "VonMises":
        assert rushlight.allclose(1 - (x - d.loc).cos().mean(0), d.variance, 0.05)
    elif x.is_floating_point() and not any(word in name for word in ("Cauchy", "Relax", "Logis")):
        assert ((x.mean(0) - d.mean).abs() < 0.03 * d.stddev).all()
        assert rushlight.allclose(x.var(0), d.variance, 0.15)


def test_divergences():
    known = {(p.__name__, q.__name__) for p, q in torch.distributions.kl._KL_REGISTRY}
    for p, q in sorted(known & set(itertools.product(PARAMETERS, repeat=2))):
        for scale in 0.9, 0.2:
            scale = 0.9 if p == "Binomial" else scale
            print(p, q, scale)
            agrees(
                lambda t, p, q, scale: rounded(
                    t.distributions.kl_divergence(make(t, p, scale)[0], make(t, q)[0])
                )
            )(p, q, scale)


TRANSFORMS = [
    lambda d, t: d.SigmoidTransform(),
    lambda d, t: d.TanhTransform(cache_size=1),
    lambda d, t: d.SoftplusTransform(),
    lambda d, t: d.StickBreakingTransform(),
    lambda d, t: d.CorrCholeskyTransform(),
    lambda d, t: d.ReshapeTransform((2, 3), (6,)),
    lambda d, t: d.AffineTransform(t.ones(3), -2.0, event_dim=1),
    lambda d, t: d.ComposeTransform([d.ExpTransform(), d.PowerTransform(t.tensor(-2.0))]),
    lambda d, t: d.CumulativeDistributionTransform(d.Laplace(0.0, 2.0)),
    lambda d, t: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    lambda d, t: d.StackTransform([d.ExpTransform(), d.TanhTransform()], 1),
    lambda d, t: d.biject_to(d.constraints.independent(d.constraints.interval(-2, 5), 2)),
    lambda d, t: d.biject_to(d.constraints.less_than(3)),
]


@pytest.mark.parametrize("build", TRANSFORMS)
@agrees
def test_transforms(t, build):
    t.manual_seed(0)
    step, x = build(t.distributions, t), t.randn(4, 2, 3) / 2
    y = step(x)
    d = t.distributions.TransformedDistribution(t.distributions.Normal(t.zeros(2, 3), 1), step)
    inverse = step.inv(y.clone()), step.inverse_shape(y.shape), step.codomain.check(y)
    return y, inverse, step.log_abs_det_jacobian(x, y), d.log_prob(y), d.event_shape


@pytest.mark.parametrize("name", ["simplex", "lower_cholesky", "positive_definite", "positive"])
@agrees
def test_transform_to(t, name):
    t.manual_seed(0)
    constraint, x = getattr(t.distributions.constraints, name), t.randn(2, 3, 3, dtype=t.float64)
    step = t.distributions.transform_to(constraint)
    return step(x), step.inv(step(x)), constraint.check(step(x)), constraint.check(x)


@agrees
def test_mixtures_of_independent_parts(t):
    t.manual_seed(0)
    d = t.distributions
    parts = d.Independent(d.Normal(t.randn(2, 3, 4), 0.5), 1)
    mixture = d.MixtureSameFamily(d.Categorical(t.tensor(WEIGHTS)), parts)
    x = mixture.sample((5,))
    wider = mixture.expand((5, 2)).log_prob(x)
    return x, wider, mixture.mean, mixture.variance, d.kl_divergence(parts, parts), repr(parts)


def test_under_vmap():
    def score(loc):
        return distributions.Normal(loc, 1.0).log_prob(rushlight.zeros(()))

    locs = rushlight.arange(3.0)
    assert rushlight.func.vmap(rushlight.func.grad(score))(locs).tolist() == [0, -1, -2]


def test_mistakes():
    refused(lambda t: t.distributions.Normal(0.0, -1.0), "parameter scale")
    refused(lambda t: t.distributions.Bernoulli(0.5, 0.0), "not both")
    refused(lambda t: t.distributions.Categorical(logits=t.full((2,), t.nan)), "logits")
    refused(lambda t: t.distributions.Poisson(1.0).log_prob(t.tensor(0.5)), "value")
    refused(lambda t: t.distributions.Normal(t.ones(3), 1).log_prob(t.ones(2)), "shape")
    refused(lambda t: t.distributions.MultivariateNormal(t.ones(2), -t.eye(2)), "PositiveDefinite")
    refused(
        lambda t: t.distributions.kl_divergence(*(make(t, x)[0] for x in ("Normal", "Poisson"))),
        "KL",
    )


def test_each_class_has_pytorchs_module():
    homes = [
        f"from {kind.__module__} import {name}"
        for name in torch.distributions.__all__
        if isinstance(kind := getattr(torch.distributions, name), type)
    ]
    assert (
        run_child("torch.as_torch();" + ";".join(homes) + ";print(Normal.__module__[:9])")
        == "rushlight"
    )
