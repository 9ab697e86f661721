"""Random indexing expressions, read and written, against PyTorch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rushlight

SHAPES = st.lists(st.sampled_from([2, 3, 4, 1, 0, 3, 2]), max_size=4)
BOUNDS = st.none() | st.integers(-5, 5)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.none() | st.integers(1, 3))


@st.composite
def expressions(draw):
    """A shape, an order of its dimensions in memory, and an index that mostly fits it."""
    shape = draw(SHAPES)
    items, dim = [], 0
    for kind in draw(st.lists(st.sampled_from("isstttmmlnfe"), max_size=len(shape) + 1)):
        size = shape[dim] if dim < len(shape) else 1
        positions = st.integers(-size, max(size - 1, 0))
        if kind in "nf":
            items.append(None if kind == "n" else draw(st.booleans()))
        elif kind == "e":
            if not any(item is ... for item in items):
                items.append(...)
                dim = max(dim, draw(st.integers(0, len(shape))))
        elif kind == "m":
            span = shape[dim : dim + draw(st.integers(1, 2))] or [1]
            items.append(draw(arrays.arrays(np.bool_, tuple(span))))
            dim += len(span)
        else:
            picks = st.sampled_from([(2,), (1,), (3, 1), (3, 2), (0,), ()]).flatmap(
                lambda sizes, positions=positions: arrays.arrays(
                    np.int64, sizes, elements=positions
                )
            )
            lists = st.lists(positions, min_size=2, max_size=2)
            items.append(draw({"i": positions, "s": SLICES, "t": picks, "l": lists}[kind]))
            dim += 1
    return shape, draw(st.permutations(range(len(shape)))), items


def numbered(lib, shape, order=None):
    values = lib.arange(math.prod(shape), dtype=lib.float64).reshape(shape)
    return values if order is None else lib.empty_permuted(shape, order).double().copy_(values)


def key_in(lib, items):
    return tuple(lib.tensor(item) if isinstance(item, np.ndarray) else item for item in items)


def agree(run):
    def outcome(lib):
        try:
            return run(lib)
        except (IndexError, RuntimeError) as error:
            return type(error)

    assert outcome(rushlight) == outcome(torch)


def steps_of(tensor):
    """The strides that matter."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel()]


@settings(max_examples=1500)
@given(expressions())
def test_reading(expression):
    shape, order, items = expression

    def run(lib):
        x = numbered(lib, shape, order).requires_grad_()
        picked = x[key_in(lib, items)]
        picked.backward(numbered(lib, picked.shape) + 1)
        return tuple(picked.shape), steps_of(picked), picked.tolist(), x.grad.tolist()

    agree(run)


@settings(max_examples=1500)
@given(expressions(), st.integers(0, 6))
def test_writing(expression, rank):
    shape, order, items = expression

    def run(lib):
        x = numbered(lib, shape, order).requires_grad_()
        key = key_in(lib, items)
        sizes = tuple(x[key].shape)
        values = (-1 - numbered(lib, sizes[max(len(sizes) - rank, 0) :])).requires_grad_()
        y = x.clone()
        y[key] = values
        y.backward(numbered(lib, shape) + 1)
        filled = x.detach().clone()
        filled[key] = 0.5
        return y.tolist(), x.grad.tolist(), values.grad.tolist(), filled.tolist()

    agree(run)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, index: x.__setitem__(index, 1.0),
        lambda x, index: x.scatter_(0, index, 1.0),
        lambda x, index: x.scatter_reduce_(0, index, x + 1, "prod", include_self=False),
        lambda x, index: x.index_add_(0, index, x + 1),
        lambda x, index: x.index_fill_(0, index, 1.0),
        lambda x, index: x.put_(index, x + 1),
    ],
)
@pytest.mark.parametrize("bad", [3, -4, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_named_and_nothing_is_written(write, bad):
    x = rushlight.zeros(3)
    with pytest.raises((IndexError, RuntimeError), match=f"index {bad} is out of bounds"):
        write(x, rushlight.tensor([0, 1, bad]))
    assert x.tolist() == [0, 0, 0]


def test_values_that_overlap_the_target_are_read_first():
    x = rushlight.arange(6.0)
    x[rushlight.tensor([2, 4, 0])] = x[::2]
    assert x.tolist() == [4, 1, 0, 3, 2, 5]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[rushlight.tensor([1, 2])] = x[:2]


@pytest.mark.parametrize("size", [2, 10_000])
def test_half_precision_accumulates_in_float32(size):
    totals = rushlight.full([size], 8.0, dtype=rushlight.bfloat16)
    totals.index_add_(0, rushlight.ones(1000, dtype=rushlight.int64), totals.new_ones(1000))
    assert totals.tolist() == [8, 1008] + [8] * (size - 2)


def test_a_replaced_element_takes_no_share_of_a_maximum():
    src = rushlight.zeros(1, requires_grad=True)
    best = rushlight.zeros(1).scatter_reduce(
        0, rushlight.tensor([0]), src, "amax", include_self=False
    )
    best.backward()
    assert src.grad.tolist() == [1]


def test_a_source_larger_than_the_index_has_a_gradient():
    src = rushlight.ones(3, requires_grad=True)
    rushlight.zeros(2).scatter_add(0, rushlight.tensor([1, 1]), src).sum().backward()
    assert src.grad.tolist() == [1, 1, 0]


def test_gather_can_give_a_sparse_gradient():
    x = rushlight.ones(2, 3, requires_grad=True)
    x.gather(1, rushlight.tensor([[2, 2], [0, 1]]), sparse_grad=True).sum().backward()
    assert x.grad.is_sparse
    assert x.grad.to_dense().tolist() == [[0, 0, 2], [1, 1, 0]]


@pytest.mark.parametrize("bad", [-1, 300, 2**62, -(2**63)])
@pytest.mark.parametrize("dim", [0, 1])
def test_gather_finds_one_bad_index_among_many(dim, bad):
    index = rushlight.zeros(300, 300, dtype=rushlight.int64)
    index[-1, -1] = bad
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for dimension {dim}"):
        rushlight.ones(300, 300).gather(dim, index)
