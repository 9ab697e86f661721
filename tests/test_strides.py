"""Random chains of views against PyTorch: geometry, elements, writes and gradients."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from tests.programs import agrees

SMALL = st.integers(0, 11)


def dim_of(x, choice):
    return choice % max(x.dim(), 1)


def resized(x, choice):
    """Sizes for the same elements, with a factor moved to the front or the back."""
    factor = math.gcd(x.numel(), choice + 1)
    return (factor, -1) if choice % 2 else (-1, 1, factor)


VIEWS = {
    "transpose": lambda x, a, b: x.transpose(dim_of(x, a), dim_of(x, b)),
    "movedim": lambda x, a, b: x.movedim(dim_of(x, a), dim_of(x, b)),
    "select": lambda x, a, b: x.select(dim_of(x, a), b % 3 - 1),
    "slice": lambda x, a, b: x[(slice(None),) * dim_of(x, a) + (slice(b % 2, None, b % 3 + 1),)],
    "narrow": lambda x, a, b: x.narrow(dim_of(x, a), b % 2, b % 3),
    "unsqueeze": lambda x, a, b: x.unsqueeze(a % (x.dim() + 1)),
    "squeeze": lambda x, a, b: x.squeeze(dim_of(x, a)) if b % 2 else x.squeeze(),
    "expand": lambda x, a, b: x.expand(a % 3, *(b % 3 if size == 1 else -1 for size in x.shape)),
    "view": lambda x, a, b: x.view(resized(x, a)),
    "reshape": lambda x, a, b: x.reshape(resized(x, a)),
    "flatten": lambda x, a, b: x.flatten(*sorted([dim_of(x, a), dim_of(x, b)])),
    "unflatten": lambda x, a, b: x.unflatten(dim_of(x, a), (b % 2 + 1, -1)),
    "diagonal": lambda x, a, b: x.diagonal(b % 3 - 1, dim_of(x, a), dim_of(x, a + 1)),
    "unfold": lambda x, a, b: x.unfold(dim_of(x, a), b % 2 + 1, b % 3 + 1),
    "chunk": lambda x, a, b: x.chunk(b % 3 + 1, dim_of(x, a))[-1],
    "tensor_split": lambda x, a, b: x.tensor_split(b % 3 + 1, dim_of(x, a))[-1],
    "contiguous": lambda x, a, b: x.contiguous(),
    "clone": lambda x, a, b: x.clone(),
}
READ_ONLY = ("expand", "unfold", "chunk")
SHAPES = st.lists(st.sampled_from([4, 2, 3, 6, 1]), max_size=4)
CHAINS = st.lists(st.tuples(st.sampled_from(sorted(VIEWS)), SMALL, SMALL), min_size=1, max_size=6)


def numbered(lib, shape):
    return lib.arange(math.prod(shape), dtype=lib.float64).reshape(shape)


def follow(x, chain):
    """The last view, and each step's geometry or error. A step that is refused is skipped."""
    trail = []
    for name, a, b in chain:
        try:
            x = VIEWS[name](x, a, b)
        except (IndexError, RuntimeError):
            trail.append("refused")
        else:
            place = (x.stride(), x.storage_offset()) if x.numel() else None
            trail.append((tuple(x.shape), place, x.is_contiguous()))
    return x, trail


@settings(max_examples=1500)
@given(SHAPES, CHAINS)
def test_reading_through_views(shape, chain):
    def run(lib):
        base = numbered(lib, shape).requires_grad_()
        view, trail = follow(base, chain)
        view.backward(numbered(lib, view.shape) + 1)
        return trail, view.tolist(), base.grad.tolist()

    assert run(rushlight) == run(torch)


@settings(max_examples=1000)
@given(SHAPES, CHAINS.map(lambda chain: [step for step in chain if step[0] not in READ_ONLY]))
def test_writing_through_views(shape, chain):
    def run(lib):
        leaf = numbered(lib, shape).requires_grad_()
        base = leaf.clone()
        view, _ = follow(base, chain)
        view.mul_(numbered(lib, view.shape) + 2)
        (base.sum() + 3 * view.sum()).backward()
        return base.tolist(), leaf.grad.tolist()

    assert run(rushlight) == run(torch)


def test_as_strided_scatter_passes_gradients_around_the_replaced_part():
    x, src = rushlight.zeros(4, requires_grad=True), rushlight.zeros(2, requires_grad=True)
    rushlight.as_strided_scatter(x, src, (2,), (2,), 1).backward(rushlight.arange(1.0, 5))
    assert (x.grad.tolist(), src.grad.tolist()) == ([1, 0, 3, 0], [2, 4])


@pytest.mark.parametrize("columns", [16, 49, 196, 513, 1100])
@agrees
def test_operands_broadcast_along_and_across_rows(t, columns):
    x = t.arange(70.0 * columns).view(70, columns) % 97
    per_row, per_column = x[:, 3:4].clone(), x[5]
    return x * per_row, t.addcmul(per_row, x, per_column), x[:, 1:] * per_row, x.mul_(per_row)
