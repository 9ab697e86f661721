"""A tensor prints exactly as PyTorch's does."""

import math

import hypothesis.extra.numpy as arrays
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from tests.programs import same_on_both

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "precision": st.integers(0, 8),
        "threshold": st.integers(0, 30),
        "edgeitems": st.integers(1, 3),
        "linewidth": st.integers(10, 120),
        "sci_mode": st.booleans(),
        "profile": st.sampled_from(["short", "full"]),
    },
)


@pytest.fixture(autouse=True)
def default_options_afterwards():
    yield
    for lib in (torch, rushlight):
        lib.set_printoptions(profile="default")


@settings(max_examples=400)
@given(
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=8),
    st.sampled_from(DTYPES),
    st.sampled_from([1e-6, 1, 30, 1e4, 1e9]),
    st.sampled_from([0, 1, 9]),
    st.sampled_from([None, 0, -0.0, math.nan, -math.inf]),
    OPTIONS,
)
def test_any_dense_tensor(shape, dtype, scale, decimals, special, options):
    real, imag = (np.random.default_rng(0).normal(size=(2, *shape)) * scale).round(decimals)
    array = np.array(real + 1j * imag)
    if special is not None:
        array.flat[::3] = special

    def program(lib):
        lib.set_printoptions(profile="default")
        lib.set_printoptions(**options)
        return repr(lib.from_numpy(array.astype(dtype)))

    same_on_both(program)


@pytest.mark.parametrize(
    "source",
    [
        "lib.arange(2000.0).view(2, 10, 100)",
        "lib.ones(()).expand(10**6, 10**6)",
        "lib.rand(3, dtype=lib.float64).to(lib.bfloat16)",
        "lib.tensor([1 + 2j, 3j], dtype=lib.complex128).conj()",
        "lib.rand(8, requires_grad=True)",
        "lib.rand(2, 7, requires_grad=True) * 2",
        "lib.nn.Parameter(lib.ones(2), requires_grad=False)",
        "lib.ones(2, 2).as_subclass(type('Mine', (lib.Tensor,), {}))",
        "lib.empty(2, 3, device='meta')",
        "lib.empty((), device='meta', dtype=lib.int64)",
        "lib.eye(3).to_sparse()",
        "lib.zeros(2, 3, dtype=lib.int32).to_sparse()",
        "lib.rand(2, 3).to_sparse(1).requires_grad_()",
        "lib.eye(3, dtype=lib.float64).to_sparse_csr()",
        "lib.zeros(2, 2).to_sparse_csc()",
        "lib.eye(4).to_sparse_bsr((2, 2))",
    ],
)
def test_special_tensor(source):
    same_on_both(lambda lib: repr(eval(source)))
