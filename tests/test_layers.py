"""What the operator table cannot say about layers: randomness, accuracy and hostile sizes."""

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


NORMS = {
    "batch": (lambda x: F.batch_norm(x, None, None, training=True), (0, 2, 3)),
    "group": (lambda x: F.group_norm(x, 1), (1, 2, 3)),
    "layer": (lambda x: F.layer_norm(x, x.shape[2:]), (2, 3)),
}


@pytest.mark.parametrize("memory_format", [rl.contiguous_format, rl.channels_last])
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("outlier", [0, 1e4])
def test_norms_do_not_cancel(name, memory_format, outlier):
    norm, axes = NORMS[name]
    x = normal(4, 3, 60, 60) + np.float32(1e4)
    x[0, :, 0, 0] += outlier
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(axes, keepdims=True)) / np.sqrt(
        wide.var(axes, keepdims=True) + 1e-5
    )
    actual = norm(rl.from_numpy(x).contiguous(memory_format=memory_format))
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5, atol=1e-3)


def test_batch_norm_can_train_twice_before_backward():
    x = rl.from_numpy(normal(4, 3)).requires_grad_()
    mean, var = rl.zeros(3), rl.ones(3)
    first, second = (F.batch_norm(x, mean, var, training=True) for _ in range(2))
    (first + second).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 0, atol=1e-5)
    np.testing.assert_allclose(mean.numpy(), 0.19 * normal(4, 3).mean(0), rtol=1e-5)


def test_long_averages_do_not_stall():
    assert F.adaptive_avg_pool1d(rl.full((1, 1, 4_000_000), 0.1), 2).tolist() == [
        [[pytest.approx(0.1)] * 2]
    ]


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.bfloat16])
def test_dropout_keeps_the_mean_and_masks_the_gradient(dtype):
    rl.manual_seed(0)
    x = rl.ones(300, 400, dtype=dtype, requires_grad=True)
    y = F.dropout(x.t(), 0.75)
    y.sum().backward()
    assert set(y.flatten().tolist()) == {0, 4}
    assert y.double().mean().item() == pytest.approx(1, abs=0.02)
    assert rl.equal(x.grad, y.t())


def test_dropout_draws_are_independent():
    rl.manual_seed(0)
    first, second = (F.dropout(rl.ones(1 << 18)).numpy() - 1 for _ in range(2))
    products = [first * second, *(first * np.roll(first, lag) for lag in (1, 2, 16, 256, 4096))]
    assert max(abs(product.mean()) for product in products) < 0.01


def test_dropout_follows_the_seed_at_any_thread_count():
    threads, draws = rl.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            rl.set_num_threads(count)
            rl.manual_seed(7)
            draws.append(F.dropout(rl.ones(200_001), 0.3))
    finally:
        rl.set_num_threads(threads)
    assert all(rl.equal(draws[0], other) for other in draws[1:])


def test_channel_dropout_drops_whole_channels_in_place():
    rl.manual_seed(0)
    x = rl.ones(8, 16, 3, 3)
    assert F.dropout2d(x, inplace=True) is x
    assert set(x.sum((2, 3)).flatten().tolist()) == {0, 18}


def test_alpha_dropout_keeps_mean_and_variance():
    rl.manual_seed(0)
    y = F.alpha_dropout(rl.from_numpy(normal(200_000)), 0.3, training=True).numpy()
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize(
    "layer", [F.embedding, lambda *args, **options: F.embedding_bag(*args, mode="mean", **options)]
)
def test_sparse_embedding_gradient_equals_the_dense_one(layer):
    table = rl.from_numpy(normal(6, 3)).requires_grad_()
    indices = rl.tensor([[0, 2, 2], [5, 1, 0]])
    dense, sparse = (
        rl.autograd.grad(layer(indices, table, padding_idx=1, sparse=flag).square().sum(), table)[0]
        for flag in (False, True)
    )
    assert sparse.is_sparse
    assert rl.allclose(sparse.to_dense(), dense)


def test_embedding_bag_offsets_must_not_decrease():
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        F.embedding_bag(rl.tensor([0, 1, 2]), rl.ones(3, 2), rl.tensor([0, 2, 0]))


def test_ctc_targets_are_checked():
    with pytest.raises(RuntimeError, match="target 4 is out of range"):
        F.ctc_loss(rl.zeros(3, 1, 4), rl.tensor([[4]]), [3], [1])


HUGE = 2**62
OVERFLOWS = {
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2**32),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x[:, :, :0, :0], 2**32),
    "constant pad": lambda x: F.pad(x, [HUGE, HUGE]),
    "crop": lambda x: F.pad(x, [-2 * HUGE, 0]),
    "replicate pad": lambda x: F.pad(x, [HUGE, 0, 0, 0], "replicate"),
    "unfold": lambda x: F.unfold(x, 1, padding=HUGE),
    "fold": lambda x: F.fold(x[0], HUGE, 1),
    "interpolate": lambda x: F.interpolate(x, HUGE),
    "max_pool": lambda x: F.max_pool2d(x, HUGE, padding=HUGE // 2),
    "avg_pool": lambda x: F.avg_pool2d(x, 1, HUGE),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, HUGE),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, HUGE),
    "one_hot": lambda x: F.one_hot(x.long(), HUGE),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_sizes_that_overflow_raise(name):
    with pytest.raises(RuntimeError):
        OVERFLOWS[name](rl.ones(1, 4, 2, 2))


def test_grid_sample_survives_points_at_infinity():
    grid = rl.tensor([float("inf"), -float("inf"), float("nan"), 1e30]).expand(2, 4).t()
    border = F.grid_sample(rl.arange(4.0).view(1, 1, 2, 2), grid[None, None], padding_mode="border")
    assert border.flatten().tolist() == [3, 0, 0, 3]


def test_distances_have_second_derivatives():
    points = rl.from_numpy(normal(4, 3, dtype=np.float64)).requires_grad_()

    def curvature(distances):
        (slope,) = rl.autograd.grad(distances.sin().sum(), points, create_graph=True)
        return rl.autograd.grad(slope.square().sum(), points)[0]

    for p in (2, 3):
        by_hand = (points[:2, None] - points[2:]).abs().pow(p).sum(-1).pow(1 / p)
        assert rl.allclose(curvature(rl.cdist(points[:2], points[2:], p)), curvature(by_hand))


@pytest.mark.parametrize(
    "compare",
    [
        F.mse_loss,
        F.l1_loss,
        F.huber_loss,
        F.binary_cross_entropy_with_logits,
        F.cross_entropy,
        F.cosine_similarity,
    ],
)
def test_a_half_prediction_against_a_float32_target_gives_float32(compare):
    x = rl.ones(2, 3, dtype=rl.bfloat16)
    assert (compare(x, x.float()).dtype, compare(x, x).dtype) == (rl.float32, rl.bfloat16)
