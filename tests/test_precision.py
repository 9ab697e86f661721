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
