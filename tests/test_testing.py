"""torch.testing gives PyTorch's verdicts and tensors."""

import math

import numpy
import pytest

import rushlight
from tests.programs import agrees


@agrees
def test_verdicts(t):
    def verdict(actual, expected, **options):
        try:
            return t.testing.assert_close(actual, expected, **options)
        except Exception as error:
            return type(error)

    x, nan = t.ones(2, 3), t.tensor(math.nan)
    pairs = [(x, x + 1e-6), (x, x + 1e-4), (x.half(), x.half() + 1e-3), (x, x.double()), (x, x[0])]
    pairs += [
        (nan, nan),
        (1, 1.0),
        (1.0, 1 + 1e-6),
        (True, False),
        (x, 1),
        ("a", "a"),
        (None, None),
    ]
    pairs += [([x, {"a": 1}], (x, {"a": 2})), ({"a": x}, {"b": x}), ([x], []), (x, x.to_sparse())]
    pairs += [(numpy.ones(2), numpy.ones(2)), (t.tensor(2**60), t.tensor(2**60 + 1))]
    pairs += [(x, x.T.contiguous().T), (x / 0, x / 0), (x.to_sparse(), 2 * x.to_sparse())]
    choices = [
        {},
        {"equal_nan": True, "check_dtype": False},
        {"check_stride": True},
        {"rtol": 1, "atol": 0},
    ]
    return [
        f"{at} {options} {verdict(*pair, **options)}"
        for at, pair in enumerate(pairs)
        for options in choices
    ]


def test_the_message_says_where():
    actual = {"a": rushlight.tensor([[1.0, 2.5]])}
    with pytest.raises(AssertionError, match=r"(?s)1 / 2.*0.5 at index \(0, 1\).*item \['a'\]"):
        rushlight.testing.assert_close(actual, {"a": rushlight.tensor([[1.0, 2.0]])})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex128"])
@pytest.mark.parametrize(
    "options", [{}, {"low": 0, "high": 2, "exclude_zero": True}, {"noncontiguous": True}]
)
@agrees
def test_make_tensor(t, dtype, options):
    t.manual_seed(0)
    made = t.testing.make_tensor(3, 4, dtype=getattr(t, dtype), device="cpu", **options)
    return made, made.stride()
