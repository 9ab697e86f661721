"""What the operator table cannot see: accuracy in ulp, every lane alike, and hard arguments."""

import math

import numpy as np
import pytest
import torch

import rushlight as rl
import rushlight.nn.functional as F
from tests.programs import agrees

# Every 40,009th float32, and so all binades of both signs, denormals and NaNs.
SWEEP = np.arange(0, 2**32, 40009, dtype=np.uint64).astype(np.uint32).view(np.float32)
EDGES = np.float32(
    [0.0, -0.0, 1, -1, 0.49999997, 2.5, 1e-40, 88.5, -100, 1e6, np.inf, -np.inf, np.nan]
)
ARGUMENTS = np.concatenate([SWEEP, EDGES, np.linspace(-10, 10, 20001, dtype=np.float32)])

ULPS = {
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], 0),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "sin", "cos", "acos", "cosh", "erf"], 2),
    **dict.fromkeys(["exp2", "log2", "log10", "tanh", "asin", "atan", "sinh", "rsqrt"], 3),
    **dict.fromkeys(["tan", "asinh", "acosh", "atanh", "erfinv"], 4),
    "erfc": 6,
}


@pytest.fixture(params=rl._C._simd_targets(), autouse=True)
def simd_target(request):
    rl._C._set_simd_target(request.param)
    yield
    rl._C._set_simd_target(rl._C._simd_targets()[0])


def assert_within_ulps(name, limit, *arguments):
    actual = getattr(rl, name)(*map(rl.from_numpy, arguments)).numpy()
    exact = getattr(torch, name)(*(torch.from_numpy(x).double() for x in arguments)).numpy()
    with np.errstate(all="ignore"):
        nearest = exact.astype(np.float32)
        close = (actual == nearest) | (abs(actual - exact) <= limit * np.spacing(abs(nearest)))
    right = np.where(
        np.isnan(exact), np.isnan(actual), close & (np.signbit(actual) == np.signbit(exact))
    )
    assert right.all(), [values[~right][:3] for values in (*arguments, actual, exact)]


@pytest.mark.parametrize("name", ULPS)
def test_accuracy_over_all_floats(name):
    assert_within_ulps(name, ULPS[name], ARGUMENTS)


@pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "floor", "ceil", "trunc", "round"],
)
def test_accuracy_over_all_doubles(name):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**64, 50_000, dtype=np.uint64).view(np.float64)
    moderate = rng.normal(size=50_000) * 10 ** rng.uniform(-3, 9, 50_000)
    x = np.concatenate([anything, moderate, EDGES, [709.5, -745, 5e-324, math.pi, 2e-308]])
    actual = getattr(rl, name)(rl.from_numpy(x)).numpy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(actual, expected, rtol=8e-16, atol=5e-324)
    assert ((np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)).all()


@pytest.mark.parametrize(("name", "limit"), [("pow", 2), ("atan2", 3), ("hypot", 2)])
def test_accuracy_of_two_arguments(name, limit):
    shuffled = np.random.default_rng(0).permutation(ARGUMENTS)
    assert_within_ulps(name, limit, ARGUMENTS, shuffled)
    assert_within_ulps(name, limit, EDGES.repeat(len(EDGES)), np.tile(EDGES, len(EDGES)))


@pytest.mark.parametrize(
    "function", [*(getattr(rl, name) for name in ULPS), rl.sigmoid, rl.relu, F.gelu, F.silu, F.mish]
)
def test_bits_do_not_depend_on_lane_or_neighbours(function):
    values = np.concatenate([EDGES, np.float32([0.3, -0.7, 1.9, 5.5])])
    alone = np.array(
        [function(rl.full((64,), float(value)))[0].item() for value in values], np.float32
    )
    for length in range(1, 36):
        picks = (np.arange(length) + length) % len(values)
        np.testing.assert_array_equal(function(rl.from_numpy(values[picks])).numpy(), alone[picks])


@pytest.mark.parametrize(
    "function",
    [lambda x: x.relu(), lambda x: x.maximum(x.flip(0)), lambda x: x.max(), lambda x: x.amax(0)],
    ids=["relu", "maximum", "max", "amax"],
)
def test_nan_passes_through_every_lane_and_the_tail(function):
    for row in np.where(np.eye(83, dtype=bool), np.float32("nan"), np.float32(-1)):
        expected = function(torch.from_numpy(row)).numpy()
        np.testing.assert_array_equal(function(rl.from_numpy(row)).numpy(), expected)


def test_the_least_integer_divided_by_minus_one_wraps():
    least = rl.tensor([-(2**63)])
    assert (least // -1).item() == rl.div(least, -1, rounding_mode="trunc").item() == -(2**63)
    assert (least % -1).item() == least.fmod(-1).item() == 0


@pytest.mark.parametrize("divide", [rl.floor_divide, rl.remainder, rl.fmod])
def test_integer_division_by_zero_raises_from_any_thread(divide):
    divisors = rl.ones(100_000, dtype=rl.int32)
    divisors[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(divisors, divisors)


def test_remainder_is_exact_for_huge_quotients():
    assert rl.remainder(rl.tensor([1e20, 5]), rl.tensor([3, math.inf])).tolist() == [2, 5]
    a, b = np.random.default_rng(1).permutation(ARGUMENTS), ARGUMENTS
    with np.errstate(all="ignore"):
        for name in ("fmod", "remainder", "floor_divide"):
            actual = getattr(rl, name)(rl.from_numpy(a), rl.from_numpy(b)).numpy()
            np.testing.assert_array_equal(actual, getattr(np, name)(a, b))


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("gammaincc", (110000.0, 114000.0), 4.751779504651519e-33),
        ("gammaincc", (0.001, 0.5), 0.0005600666564707498),
        ("gammaincc", (500.0, 800.0), 1.742039824439163e-30),
        ("gammainc", (20.0, 2.5), 3.480448752116278e-12),
        ("zeta", (3.0, -4.25), -61.99063218366379),
        ("zeta", (1.01, 0.5), 101.97709317748227),
        ("digamma", (-4.25,), 4.701569989997338),
        ("erfcx", (40.0,), 0.014100335983377814),
        ("ndtri", (1e-300,), -37.0470962993612),
        ("log_ndtr", (-50.0,), -1254.8313611394199),
        ("i0", (712.0,), 2.4684110577627523e307),
        ("modified_bessel_k1", (2.5,), 0.07389081634774707),
        ("bessel_j0", (7.5,), 0.2663396578803784),
        ("airy_ai", (-9.0,), -0.022133721547341403),
        ("airy_ai", (3.5,), 0.002584098786989635),
        ("chebyshev_polynomial_u", (-0.3, 301.0), 0.828264268863767),
    ],
)
def test_special_functions_to_double_precision(name, arguments, expected):
    """The expected values are mpmath's."""
    actual = getattr(rl.special, name)(*(rl.tensor(x, dtype=rl.float64) for x in arguments))
    assert actual.item() == pytest.approx(expected, rel=1e-11, abs=0)


def test_sinc_has_derivatives_at_zero():
    x = rl.tensor([0.0, 1e-4], requires_grad=True)
    (slope,) = rl.autograd.grad(x.sinc().sum(), x, create_graph=True)
    (curvature,) = rl.autograd.grad(slope.sum(), x)
    assert slope.tolist() == pytest.approx([0, -(math.pi**2) / 3e4], rel=1e-5)
    assert curvature.tolist() == pytest.approx([-(math.pi**2) / 3] * 2, rel=1e-5)


def test_gradients_keep_a_complex_number_in_full():
    z = rl.ones(1, dtype=rl.complex128, requires_grad=True)
    (z * 0.1j).backward(rl.ones_like(z))
    assert z.grad.item() == -0.1j


def test_absurd_degrees_do_not_hang():
    x = rl.tensor([0.5], dtype=rl.float64)
    assert rl.special.legendre_polynomial_p(x, math.inf).isnan().item()
    assert abs(rl.special.chebyshev_polynomial_t(x, 10**18).item()) <= 1
    with pytest.raises(RuntimeError, match="too high"):
        rl.special.legendre_polynomial_p(x, 10**18)


@pytest.mark.parametrize("bounds", [(-1, 1), (2, -1), (float("nan"), 1), (0, float("nan"))])
@agrees
def test_long_runs_are_clamped_between_numbers(t, bounds):
    x = t.linspace(-3, 3, 5 * 67).view(5, 67)
    x[:, ::11] = t.tensor([float("nan"), float("inf"), -float("inf"), 0, -0.0])[:, None]
    runs = x, x.t(), x[:, 1:], x.half()
    return [run.clamp(*bounds) for run in runs], x.clone().clamp_(*bounds), t.nn.functional.relu6(x)


@pytest.mark.parametrize("length", [1025, 4099])
@agrees
def test_rows_longer_than_a_tile(t, length):
    x = t.arange(-9.0, length - 9) / 7
    mixed = t.addcmul(x, t.tensor(3.0), x.flip(0), value=0.5), t.lerp(t.tensor(2.0), x, 0.25)
    return x**2, x > 5, x.double() ** 3, x.long() % 3, x.bfloat16(), x.int().flip(0), mixed


@pytest.mark.parametrize("length", [1, 33, 1000])
@agrees
def test_bits_of_each_width(t, length):
    x, results = t.arange(length) * 0x1234567, []
    pairs = [(x.to(dtype), (x >> 3).to(dtype)) for dtype in (t.uint8, t.int32, t.int64)]
    for a, b in [(x % 2 == 0, x % 3 == 0), *pairs]:
        results += [a & b, a | b, a ^ b, a.logical_xor(b), a.clone().bitwise_or_(b)]
    return results
