"""Reductions on the inputs that break simple implementations: long, extreme or oddly laid out."""

import itertools
from math import inf, isnan, nan

import numpy as np
import pytest

import rushlight as rl


def test_a_long_column_does_not_stall():
    assert rl.ones(20_000_000, 3).mean(0).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((4_000_000,), 0),
        ((4_000_000, 2), 0),
        ((2, 2_000_000, 2), (0, 1)),
        ((2_000_000, 2, 2), (0, 2)),
    ],
)
def test_long_sums_are_accurate_along_any_dimension(shape, dims):
    np.testing.assert_allclose(rl.full(shape, 0.1).sum(dims).numpy(), 400_000, rtol=2e-6)


def test_half_types_accumulate_in_float32():
    assert rl.ones(100_000, dtype=rl.float16).mean().item() == 1
    assert rl.ones(1024, dtype=rl.bfloat16).cumsum(0)[-1].item() == 1024


def test_variance_does_not_cancel():
    assert (rl.arange(4.0) + 1e6).var().item() == pytest.approx(5 / 3)
    assert rl.tensor([2.0**23, 2.0**23 + 1]).var().item() == 0.5
    assert (rl.arange(4, dtype=rl.float64) + 1e15).var().item() == pytest.approx(5 / 3)


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64])
def test_a_constant_has_no_deviation(dtype):
    x = rl.full((1001,), 0.1, dtype=dtype, requires_grad=True)
    deviation = x.std()
    deviation.backward()
    assert deviation.item() == 0
    assert not x.grad.any()


def test_a_long_norm_is_accurate():
    assert rl.full((20_000_000,), 0.1).norm().item() == pytest.approx(447.2136, rel=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(rl.float32, 1e30), (rl.float32, 1e-30), (rl.float64, 1e200), (rl.float64, 1e-200)],
)
def test_a_norm_that_fits_does_not_overflow(dtype, scale):
    x = rl.tensor([3 * scale, 4 * scale], dtype=dtype, requires_grad=True)
    assert x.norm().item() / scale == pytest.approx(5)
    assert x.norm(3).item() / scale == pytest.approx(91 ** (1 / 3))
    assert rl.complex(x, x).norm().item() / scale == pytest.approx(50**0.5)
    assert rl.autograd.grad(x.norm(), x)[0].tolist() == pytest.approx([0.6, 0.8])


def test_softmax_of_extremes_has_a_finite_gradient():
    x = rl.tensor([1000.0, -inf, 0], requires_grad=True)
    y = x.softmax(0)
    y.backward(rl.tensor([1.0, 2, 3]))
    assert y.tolist() == [1, 0, 0]
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(3_000_000,), (3_000_000, 2)])
def test_a_long_softmax_sums_to_one(shape):
    x = rl.full(shape, -0.3)
    x[0] = 0
    np.testing.assert_allclose(x.softmax(0).double().sum(0).numpy(), 1, rtol=2e-6)


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.float16])
@pytest.mark.parametrize("dim", [0, 1])
def test_nan_wins_in_every_lane(dtype, dim):
    x = rl.ones(83, 83, dtype=dtype)
    x.diagonal().fill_(nan)
    for values, indices in (x.max(dim), x.min(dim), x.median(dim)):
        assert values.isnan().all()
        assert indices.tolist() == list(range(83))
    assert x.softmax(dim).isnan().all()
    assert isnan(x.max().item())


def test_every_layout_and_set_of_dimensions():
    whole = np.random.default_rng(0).integers(-99, 99, (3, 70, 2, 18)).astype("float32")
    subsets = [dims for size in range(1, 5) for dims in itertools.combinations(range(4), size)]
    for order, step in itertools.product(itertools.permutations(range(4)), (1, 2)):
        expected = whole[..., ::step].transpose(order)
        x = rl.from_numpy(whole)[..., ::step].permute(order)
        for dims in subsets:
            np.testing.assert_array_equal(x.sum(dims).numpy(), expected.sum(dims))
            np.testing.assert_allclose(x.var(dims, False).numpy(), expected.var(dims, "d"), 1e-6)
        for dim in range(4):
            np.testing.assert_array_equal(x.argmax(dim).numpy(), expected.argmax(dim))


def test_broadcast_dimensions_count_every_time():
    x = rl.arange(5.0).view(1, 5, 1).expand(600, 5, 70)
    assert x.sum((0, 2)).tolist() == [42_000 * i for i in range(5)]
    assert x.sum(1).eq(10).all()
    assert not x.argmax(0).any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int16"])
@pytest.mark.parametrize("length", [1, 40, 41, 1000, 70_000])
def test_order_is_stable_at_every_size(dtype, length):
    rng = np.random.default_rng(length)
    pool = rng.normal(0, 5000, length // 3 + 1) * (2**40 if dtype == "int64" else 1)
    values = rng.choice(pool, length).astype(dtype)
    order = np.argsort(values, kind="stable")
    x = rl.from_numpy(values)
    np.testing.assert_array_equal(x.argsort().numpy(), order)
    for k in {1, min(5, length), length // 3 + 1}:
        np.testing.assert_array_equal(x.topk(k, largest=False).indices.numpy(), order[:k])
        assert x.kthvalue(k).indices.item() == order[k - 1]


def test_nan_at_the_end_of_a_sorted_sequence_hides_nothing():
    bounds = rl.tensor([1.0, 2.0, nan, nan, nan])
    assert rl.searchsorted(bounds, rl.tensor([0.0, 1.5, 9.0, nan])).tolist() == [0, 1, 2, 5]
    assert rl.isin(rl.tensor([1.0, 2.0, 3.0, nan]), bounds).tolist() == [True, True, False, False]


def test_a_histogram_counts_past_the_integers_of_its_dtype():
    assert rl.zeros(3000, dtype=rl.float16).histc(1, 0, 1).item() == 3000
    assert rl.tensor([-3e38, 1e38, 3e38]).histc(2).tolist() == [1, 2]
