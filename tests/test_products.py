"""What the table of cases cannot say about products, convolution and attention."""

import math

import pytest

import rushlight as rl
import rushlight.nn.functional as F


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


def relative_error(actual, exact):
    return ((actual - exact).abs().max() / exact.abs().max()).item()


def test_an_output_may_be_an_operand():
    c = rl.arange(4.0).view(2, 2)
    rl.mm(c, c, out=c)
    assert c.tolist() == [[2, 3], [6, 11]]
    assert c.addmm_(c, c).tolist() == [[24, 42], [84, 150]]


@pytest.mark.parametrize("columns", [1, 3])
def test_a_long_sum_does_not_stall(columns):
    count = 20_000_000
    result = rl.full((count,), 0.1) @ rl.ones(1, columns).expand(count, columns)
    assert result.tolist() == pytest.approx([count / 10] * columns, rel=1e-5)


def test_integers_wrap_and_keep_every_bit():
    big = rl.tensor([[2**62 + 1, 3]])
    assert (big @ rl.tensor([[5], [1]])).item() == 2**62 + 8
    wide = rl.full((16, 16), 2**27 + 1)
    assert (wide @ wide).unique().tolist() == [16 * (2**27 + 1) ** 2]
    assert F.conv1d(big, rl.tensor([[[5, 1]]])).item() == 2**62 + 8


@pytest.mark.parametrize("shape", [(1, 19, 5), (7, 19, 21), (40, 400, 3)])
def test_an_infinity_reaches_only_its_own_row(shape):
    rows, depth, columns = shape
    x, weight = rl.ones(rows + 1, depth), rl.ones(columns, depth)
    x[0, 4] = math.inf
    assert F.linear(x, weight).tolist() == [[math.inf] * columns] + [[depth] * columns] * rows


@pytest.mark.parametrize("by_columns", [False, True])
def test_a_weight_gradient_lies_as_the_weight_does(by_columns):
    weight = (rl.randn(4, 5).t() if by_columns else rl.randn(5, 4)).requires_grad_()
    for result in (F.linear(rl.randn(2, 3, 4), weight), rl.randn(3, 4) @ weight.t()):
        assert rl.autograd.grad(result.sum(), weight)[0].stride() == weight.stride()


def test_einsum_finds_an_order_that_fits_in_memory():
    vector = rl.ones(300_000)
    assert rl.einsum("i,j,j,i->", vector, vector, vector, vector).item() == pytest.approx(9e10)


def convolution_and_gradients(x, weight, grad):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    result = F.conv2d(x, weight, padding=1)
    return result, *rl.autograd.grad(result, (x, weight), grad)


def test_winograd_is_nearly_as_accurate_as_a_plain_sum():
    operands = rl.randn(4, 64, 20, 20), rl.randn(64, 64, 3, 3), rl.randn(4, 64, 20, 20)
    exact = convolution_and_gradients(*(x.double() for x in operands))
    for ours, theirs in zip(convolution_and_gradients(*operands), exact, strict=True):
        assert relative_error(ours, theirs) < 5e-6


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_value_that_is_not_finite_reaches_only_its_own_windows(value):
    x = rl.ones(2, 32, 16, 16)
    x[1, 5, 6, 7] = value
    result, _, of_weight = convolution_and_gradients(x, rl.ones(32, 32, 3, 3), rl.ones_like(x))
    assert (~result.isfinite()).sum() == (~result[1, :, 5:8, 6:9].isfinite()).sum() == 32 * 9
    assert (~of_weight.isfinite()).sum() == (~of_weight[:, 5].isfinite()).sum() == 32 * 9
    assert result.isnan().any() == math.isnan(value)


@pytest.mark.parametrize("name", ["stride", "padding", "dilation"])
def test_huge_window_sizes_raise(name):
    with pytest.raises(RuntimeError, match="overflows"):
        F.conv_transpose1d(rl.ones(1, 1, 4), rl.ones(1, 1, 4), **{name: 2**62})


def test_a_huge_stride_takes_one_window():
    x = rl.ones(1, 1, 4, 4, requires_grad=True)
    F.conv2d(x, rl.ones(1, 1, 2, 2), stride=2**62).backward()
    assert x.grad.sum() == x.grad[..., :2, :2].sum() == 4


@pytest.mark.parametrize("causal", [False, True])
def test_attention_has_second_derivatives(causal):
    shapes = (2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 5)
    operands = [rl.randn(shape, dtype=rl.float64, requires_grad=True) for shape in shapes]

    def by_formula(query, key, value):
        key, value = (x.repeat_interleave(2, 1) for x in (key, value))
        later = rl.full((3, 6), -math.inf if causal else 0.0).triu(1)
        return (query @ key.mT / math.sqrt(5) + later).softmax(-1) @ value

    def second(result):
        first = rl.autograd.grad(result.square().sum(), operands, create_graph=True)
        return rl.autograd.grad(sum(x.square().sum() for x in first), operands)

    tiled = F.scaled_dot_product_attention(*operands, is_causal=causal, enable_gqa=True)
    for ours, exact in zip(second(tiled), second(by_formula(*operands)), strict=True):
        assert relative_error(ours, exact) < 1e-12


def test_a_row_masked_by_the_lowest_float_has_the_gradient_of_a_mean():
    query, key, value = (rl.randn(1, 1, 4, 2, requires_grad=True) for _ in range(3))
    mask = rl.full((4, 4), rl.finfo(rl.float32).min)
    F.scaled_dot_product_attention(query, key, value, mask).sum().backward()
    assert value.grad.flatten().tolist() == pytest.approx([1] * 8)


def test_attention_whose_first_keys_are_all_hidden():
    query, key, value = (rl.randn(1, 1, 600, 4) for _ in range(3))
    masked = F.scaled_dot_product_attention(query, key, value, rl.arange(600) >= 300)
    cut = F.scaled_dot_product_attention(query, key[:, :, 300:], value[:, :, 300:])
    assert relative_error(masked, cut) < 1e-5


@pytest.mark.parametrize("shape", [(250, 400, 1100), (450, 10_000, 520)])
def test_a_transposed_left_side_of_a_wide_product(shape):
    rows, depth, columns = shape
    left = rl.randint(-3, 4, (depth, rows)).float()
    right, bias = rl.randint(-3, 4, (depth, columns)).float(), rl.arange(columns * 1.0)
    assert rl.addmm(bias, left.t(), right).equal(left.t().contiguous() @ right + bias)
