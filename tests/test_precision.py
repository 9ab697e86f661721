"""Half and float32 operands in one call, and the accuracy of the float64 kernels."""

import math

import numpy as np
import pytest

import rushlight
from tests.programs import agrees, leaf


@agrees
def test_statistics_keep_the_precision_of_the_parameters(t):
    x, weight = leaf(t, 2, 4, 4, dtype=t.bfloat16), leaf(t, 4, dtype=t.float32)
    by_row = t.native_layer_norm(x, [4], weight, weight, 1e-5)
    return by_row, t.native_group_norm(x, weight, weight, 2, 4, 4, 2, 1e-5)


@pytest.mark.parametrize(
    "call",
    [rushlight.linalg.cross, rushlight.cdist, lambda a, b: rushlight.bilinear(a, b, b[None])],
)
def test_a_float32_operand_is_never_narrowed_unasked(call):
    with pytest.raises(RuntimeError, match="bfloat16"):
        call(rushlight.ones(3, 3).bfloat16(), rushlight.ones(3, 3))


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (rushlight.erf, math.erf),
        (rushlight.erfc, math.erfc),
        (rushlight.nn.functional.gelu, lambda x: x * (math.erfc(x * -math.sqrt(0.5)) / 2)),
    ],
)
def test_error_functions_of_float64_are_right_to_the_last_bits(function, exact):
    tiny = np.geomspace(1e-300, 1, 500)
    edges = [0.0, math.inf, -math.inf, math.nan, 1e200, -1e200]
    points = np.concatenate([np.linspace(-40, 40, 20_001), tiny, -tiny, edges])
    expected = [exact(x) for x in points.tolist()]
    np.testing.assert_allclose(function(rushlight.tensor(points)), expected, 2e-15, 1e-320)


@pytest.mark.parametrize("columns", [1, 7, 35, 2500])
@agrees
def test_rows_of_float64(t, columns):
    x, weight = leaf(t, 3, columns) + 1e3, leaf(t, columns)
    return t.layer_norm(x, [columns], weight, weight), t.rms_norm(x, [columns], weight)


def test_powers_of_float64_are_within_an_ulp():
    random = np.random.default_rng(0)
    bases = np.exp(random.uniform(-1, 1, 30_000) * random.choice([1e-3, 1, 30, 700], 30_000))
    exponents = random.uniform(-1, 1, 30_000) * random.choice([1, 9, 300], 30_000)
    edges = [0.0, -0.0, 1.0, -1.0, -2.0, 3.0, 0.5, 5e-324, 1e308, math.inf, -math.inf, math.nan]
    grid = np.meshgrid(edges, edges)
    bases, exponents = np.append(bases, grid[0]), np.append(exponents, grid[1])
    with np.errstate(all="ignore"):
        expected = (bases.astype(np.longdouble) ** exponents).astype(float)
    result = rushlight.tensor(bases).pow(rushlight.tensor(exponents)).numpy()
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(result[finite], expected[finite], 1)


def test_powers_of_float64_that_can_be_exact_are():
    pairs = [(x, y) for x in range(1, 2000) for y in range(54) if x**y < 2**53]
    bases, exponents = rushlight.tensor(pairs, dtype=rushlight.float64).t()
    assert bases.pow(exponents).tolist() == [x**y for x, y in pairs]
    roots = rushlight.arange(1, 1000, dtype=rushlight.float64)
    assert roots.square().pow(1.5).tolist() == [x**3 for x in range(1, 1000)]
