"""The int8 layers give the exact integer sums, on every SIMD target."""

import pytest

import rushlight
from rushlight._C import _VariableFunctions as ops
from rushlight.nn import functional as F


@pytest.fixture(params=rushlight._C._simd_targets(), autouse=True)
def target(request):
    before = rushlight._C._simd_target()
    rushlight._C._set_simd_target(request.param)
    rushlight.manual_seed(0)
    yield
    rushlight._C._set_simd_target(before)


def extremes(shape, dtype):
    """Most are at the ends of the range, where an instruction that saturates would show."""
    limits = rushlight.iinfo(dtype)
    return rushlight.randint(-600, 600, shape).clamp(limits.min, limits.max).to(dtype)


def activations(*shape, dtype=rushlight.uint8, scale=1.0):
    return ops._make_per_tensor_quantized_tensor(extremes(shape, dtype), scale, 7)


def weights(*shape, dtype=rushlight.int8, has_zeros=False):
    zeros = rushlight.randint(0, 100, shape[:1]) * has_zeros
    scales = 2.0 ** rushlight.randint(-2, 2, shape[:1])
    return ops._make_per_channel_quantized_tensor(extremes(shape, dtype), scales, zeros, 0)


def exact(q):
    return q.dequantize().double()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [rushlight.uint8, rushlight.int8])
@pytest.mark.parametrize(
    "rows, inputs, outputs", [(1, 1, 1), (7, 37, 19), (101, 130, 70), (0, 3, 2)]
)
def test_linear(rows, inputs, outputs, dtype, has_zeros):
    x = activations(2, rows, inputs, dtype=dtype)
    w = weights(outputs, inputs, dtype=dtype if has_zeros else rushlight.int8, has_zeros=has_zeros)
    assert rushlight.equal(ops._quantized_linear(x, w), F.linear(exact(x), exact(w)).float())


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    "images, filters, stride, padding, dilation, groups",
    [
        ((2, 3, 17, 15), (20, 3, 7, 7), (2, 2), (3, 3), (1, 1), 1),
        ((1, 16, 9, 9), (8, 16, 1, 1), (2, 3), (0, 0), (1, 1), 1),
        ((2, 6, 8, 9), (10, 3, 3, 2), (1, 2), (2, 1), (2, 3), 2),
        ((2, 37, 8, 9), (37, 1, 3, 3), (1, 1), (1, 1), (1, 1), 37),
        ((1, 4, 6, 6), (8, 1, 3, 3), (1, 1), (1, 1), (1, 1), 4),
        ((5, 4, 4), (3, 5, 1, 1), (9, 9), (4, 4), (1, 1), 1),
        ((3, 5, 20), (4, 5, 3), (1,), (5,), (2,), 1),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), (2, 1, 2), (1, 0, 1), (1, 1, 1), 1),
    ],
)
def test_convolution(images, filters, stride, padding, dilation, groups, has_zeros):
    x, w = activations(*images), weights(*filters, has_zeros=has_zeros)
    windows = stride, padding, dilation, groups
    expected = getattr(F, f"conv{len(stride)}d")(exact(x), exact(w), None, *windows)
    assert rushlight.equal(ops._quantized_convolution(x, w, None, *windows), expected.float())


@pytest.mark.parametrize("activation", ["relu", "relu6", "gelu", "silu", "hardswish", "tanh"])
@pytest.mark.parametrize("residual", ["float", "quantized", "broadcast"])
def test_what_follows_the_product(activation, residual):
    x, w, bias = activations(2, 4, 5, 5, scale=2.0**-16), weights(21, 4, 3, 3), rushlight.randn(21)
    other = activations(2, 21, 5, 1 if residual == "broadcast" else 5, scale=0.01)
    given = other.dequantize() if residual == "float" else other
    arguments = x, w, bias, [1], [1], [1], 1, given, activation
    expected = F.conv2d(x.dequantize(), w.dequantize(), bias, padding=1) + other.dequantize()
    found = ops._quantized_convolution(*arguments)
    rushlight.testing.assert_close(found, getattr(F, activation)(expected))
    rounded = rushlight.quantize_per_tensor(found, 0.02, 30, rushlight.quint8)
    assert rushlight.equal(ops._quantized_convolution(*arguments, 0.02, 30), rounded)


def test_each_row_of_floats_gets_its_own_scale():
    x = rushlight.randn(9, 45) * 10.0 ** rushlight.arange(-4, 5)[:, None]
    x[2], x[3, 5], w = 0, float("nan"), weights(13, 45)
    rounded = ops._round_rows(x)
    assert ((rounded - x).abs() <= x.abs().amax(1, True) / 250)[4:].all()
    found, expected = ops._quantized_linear(x, w), F.linear(rounded.double(), exact(w))
    assert found[3].isnan().all() and not found[2].any()
    for row in 0, 1, 4, 8:
        assert (found[row] - expected[row]).norm() < 1e-6 * expected[row].norm()


@pytest.mark.parametrize("dtype", [rushlight.uint8, rushlight.int8])
def test_pooling(dtype):
    x = activations(2, 37, 9, 8, dtype=dtype)
    assert rushlight.equal(
        F.max_pool2d(x, 3, 2, 1).dequantize(), F.max_pool2d(x.dequantize(), 3, 2, 1)
    )
    for pool in (
        lambda x: F.avg_pool2d(x, 3, 2, 1, True),
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
    ):
        assert (exact(pool(x)) - pool(exact(x))).abs().max() <= 0.5 + 1e-9


def test_addition_and_embedding():
    a, b = activations(3, 700, scale=0.25), activations(3, 700, scale=0.5, dtype=rushlight.int8)
    for other in b, b[:1]:
        total = (a.dequantize() + other.dequantize()).relu()
        expected = rushlight.quantize_per_tensor(total, 0.4, 9, rushlight.quint8)
        assert rushlight.equal(ops._quantized_add(a, other, 0.4, 9, True), expected)
    table, rows = weights(9, 21, has_zeros=True), rushlight.tensor([[8, 0], [3, 3]])
    assert rushlight.equal(F.embedding(rows, table), table.dequantize()[rows])
    with pytest.raises(IndexError, match="index 9"):
        F.embedding(rows + 1, table)


def test_a_changed_weight_is_packed_again():
    x, w = activations(2, 8), activations(3, 8, dtype=rushlight.int8)
    ops._quantized_linear(x, w)
    w[1].fill_(5.0)
    assert rushlight.equal(ops._quantized_linear(x, w), F.linear(x.dequantize(), w.dequantize()))


def test_sums_are_exact_up_to_32_bits_and_refused_beyond():
    def product(depth):
        x = rushlight.quantize_per_tensor(rushlight.full((depth,), 255.0), 1, 0, rushlight.quint8)
        w = rushlight.quantize_per_tensor(rushlight.full((1, depth), -128.0), 1, 0, rushlight.qint8)
        return ops._quantized_linear(x, w).item()

    assert product(65536) == -255 * 128 * 65536
    with pytest.raises(RuntimeError, match="could overflow"):
        product(66000)
