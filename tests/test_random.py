"""Generators and their states, and the distributions' own properties."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rushlight

DRAWS = 40_000


@pytest.fixture(autouse=True)
def _seeded():
    rushlight.manual_seed(0)


def mixed_draws(lib, generator):
    """Leaves a spare normal behind, and crosses the twister's blocks."""
    sizes = [(lib.rand, 700), (lib.randn, 3), (lib.randperm, 50), (lib.randn, 37), (lib.rand, 5)]
    return [x for draw, size in sizes for x in draw(size, generator=generator).tolist()]


@pytest.mark.parametrize("seed", [0, 42, 2**32 + 1, 2**64 - 1, -1])
def test_a_seed_gives_pytorchs_state(seed):
    ours, theirs = (lib.Generator().manual_seed(seed) for lib in (rushlight, torch))
    assert ours.initial_seed() == theirs.initial_seed()
    assert ours.get_state().tolist() == theirs.get_state().tolist()
    assert mixed_draws(rushlight, ours) == pytest.approx(mixed_draws(torch, theirs), abs=1e-5)
    assert ours.get_state().tolist() == theirs.get_state().tolist()


@pytest.mark.parametrize(("source", "target"), [(rushlight, torch), (torch, rushlight)])
def test_a_state_moves_between_the_libraries(source, target):
    first = source.Generator().manual_seed(3)
    mixed_draws(source, first)
    second = target.Generator().set_state(target.from_numpy(first.get_state().numpy()))
    assert mixed_draws(target, second) == pytest.approx(mixed_draws(source, first), abs=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("bounds", [(0, 1), (-0.3, 0.71), (1000, 1001)])
def test_uniforms_are_exactly_pytorchs(dtype, bounds):
    def run(lib):
        lib.manual_seed(1)
        return lib.empty(DRAWS, dtype=getattr(lib, dtype)).uniform_(*bounds).tolist()

    assert run(rushlight) == run(torch)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), rushlight.Generator.clone_state],
)
def test_a_copy_continues_alone(duplicate):
    generator = rushlight.Generator().manual_seed(5)
    mixed_draws(rushlight, generator)
    twin = duplicate(generator)
    assert mixed_draws(rushlight, twin) == mixed_draws(rushlight, generator)


def test_bad_seeds_and_states_are_refused():
    generator = rushlight.Generator()
    state = generator.get_state()
    with pytest.raises(ValueError, match="overflows"):
        generator.manual_seed(2**64)
    with pytest.raises(RuntimeError, match="float"):
        generator.manual_seed(1.5)
    with pytest.raises(TypeError, match="uint8"):
        generator.set_state(state.float())
    with pytest.raises(RuntimeError, match="5056 bytes"):
        generator.set_state(state[:100])
    for start, value in [(8, 255), (9, 100), (17, 100), (23, 255)]:
        damaged = state.clone()
        damaged[start : start + 2] = value
        with pytest.raises(RuntimeError, match="not the state"):
            generator.set_state(damaged)
    assert generator.get_state().tolist() == state.tolist()


def test_fork_rng_restores_the_state_after_an_error():
    before = rushlight.get_rng_state().tolist()
    with pytest.raises(KeyError), rushlight.random.fork_rng():
        rushlight.rand(3)
        raise KeyError
    assert rushlight.get_rng_state().tolist() == before
    assert rushlight.seed() == rushlight.initial_seed() != 0


def test_threads_share_out_one_sequence():
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: rushlight.rand(5000).tolist(), range(16)))
    rushlight.manual_seed(0)
    assert sorted(drawn) == sorted(rushlight.rand(16, 5000).tolist())


def many(value):
    return rushlight.full((DRAWS,), value, dtype=rushlight.float64)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        *((lambda r=r: rushlight.poisson(many(r)), r, r) for r in (0.3, 9.9, 10, 1e7)),
        *((lambda a=a: rushlight._standard_gamma(many(a)), a, a) for a in (0.4, 1, 300)),
        *(
            (lambda n=n, p=p: rushlight.binomial(many(n), many(p)), n * p, n * p * (1 - p))
            for n, p in [(5, 0.3), (40, 0.9), (100, 0.5), (1e9, 0.01)]
        ),
    ],
)
def test_moments(draw, mean, variance):
    samples = draw().numpy()
    assert samples.mean() == pytest.approx(mean, abs=4 * math.sqrt(variance / DRAWS))
    assert samples.var() == pytest.approx(variance, rel=0.08)


def test_parameters_that_are_not_finite_end_the_draw():
    odd = rushlight.tensor([math.nan, math.inf, -5.0])
    np.testing.assert_equal(rushlight._standard_gamma(odd).tolist(), [math.nan, math.inf, math.nan])
    np.testing.assert_equal(
        rushlight.binomial(odd, odd.new_full([3], 0.5)).tolist(), [math.nan, math.inf, 0]
    )
    assert rushlight.poisson(odd[1]).item() == math.inf


@pytest.mark.parametrize("shape", [0.2, 1.0, 3.0, 7.5])
def test_the_gamma_gradient_keeps_the_quantile(shape):
    shapes = rushlight.full((50,), shape, dtype=rushlight.float64, requires_grad=True)
    samples = rushlight._standard_gamma(shapes)
    samples.sum().backward()
    x, slope = torch.tensor(samples.tolist(), dtype=torch.float64), shapes.grad.numpy()
    step = 1e-5
    above, below = (torch.igamma(torch.full_like(x, shape + d), x) for d in (step, -step))
    density = ((shape - 1) * x.log() - x - math.lgamma(shape)).exp()
    np.testing.assert_allclose(slope, (below - above) / (2 * step) / density, rtol=1e-5)


@pytest.mark.parametrize("shape", [0.5, 2.0, 1e4, 1e9])
def test_pathwise_gradients_average_to_the_slope_of_the_mean(shape):
    shapes = many(shape)[:10_000]
    slopes = rushlight._standard_gamma_grad(shapes, rushlight._standard_gamma(shapes))
    assert slopes.mean().item() == pytest.approx(1, abs=0.04)

    total = shapes * 3
    x = rushlight._sample_dirichlet(rushlight.stack([shapes, total - shapes], 1))[:, 0]
    slopes = rushlight._dirichlet_grad(x[:2000], shapes[:2000], total[:2000]) * (1 - x[:2000])
    assert slopes.mean().item() == pytest.approx(2 / (9 * shape), rel=0.05)
