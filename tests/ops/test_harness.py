"""The checks pass PyTorch against itself, and catch each kind of wrong operator."""

import pytest
import torch

from tests.ops import checks
from tests.ops.table import ALL, Op, S, T

SIN = Op("sin", [S(T(3, 4))], dtypes=ALL, errors=[S("text")], large=[S(T(50, 50))])


class Altered:
    """PyTorch with another `sin`."""

    def __init__(self, sin):
        self.sin = sin

    def __getattr__(self, name):
        return getattr(torch, name)


def wrong_error(x):
    if isinstance(x, str):
        raise ValueError(x)
    return x.sin()


def overwrites_input(x):
    result = torch.sin(x)
    x.zero_()
    return result


def wrong_first_derivative(x):
    return x.sin().detach() + (x - x.detach())


def wrong_second_derivative(x):
    return x.sin().detach() + (x - x.detach()) * x.cos().detach()


@pytest.mark.parametrize("check", ["values", "forms", "gradients", "threads"])
def test_a_right_operator_passes(check):
    getattr(checks, f"check_{check}")(Altered(torch.sin), SIN)


@pytest.mark.parametrize(
    ("check", "sin", "complaint"),
    [
        ("values", lambda x: torch.sin(x) + 1e-3, "values differ"),
        ("values", lambda x: torch.sin(x).double(), "dtype is"),
        ("values", lambda x: torch.sin(x)[None], "shape is"),
        ("values", lambda x: torch.sin(x).contiguous(), "transposed inputs: strides"),
        ("values", lambda x: x.sin_(), "share the memory"),
        ("values", overwrites_input, "inputs after the call"),
        ("values", wrong_error, "PyTorch raises TypeError"),
        ("forms", lambda x, out=None: x.sin(), "not `out`"),
        ("forms", lambda x, **out: torch.ones(3) if x.is_meta else torch.sin(x, **out), "is_meta"),
        ("gradients", wrong_first_derivative, "derivative 1"),
        ("gradients", wrong_second_derivative, "derivative 2"),
        ("gradients", lambda x: x.sin().detach(), "requires_grad"),
        ("threads", lambda x: x.sin() + 1e-6 * torch.get_num_threads(), "bits differ"),
    ],
)
def test_a_wrong_operator_fails(check, sin, complaint):
    with pytest.raises(pytest.fail.Exception, match=complaint):
        getattr(checks, f"check_{check}")(Altered(sin), SIN)


def test_a_sample_that_never_runs_fails():
    with pytest.raises(pytest.fail.Exception, match="never runs"):
        checks.check_values(torch, Op("mm", [S(T(2, 3), T(4, 5))]))
