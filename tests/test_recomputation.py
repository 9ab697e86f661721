"""utils.checkpoint gives the gradients of the plain program, in less memory."""

import functools

import pytest

import rushlight
from rushlight import nn
from rushlight.utils.checkpoint import (
    CheckpointError,
    checkpoint,
    checkpoint_sequential,
    set_checkpoint_early_stop,
)
from tests.programs import leaf

either_kind = pytest.mark.parametrize("reentrant", [False, True])
recomputed = functools.partial(checkpoint, use_reentrant=False)


def directly(function, *args):
    return function(*args)


@either_kind
@pytest.mark.parametrize("mixed", [False, True])
def test_nested_with_dropout_and_autocast(reentrant, mixed):
    def results(call):
        rushlight.manual_seed(0)
        inner, outer = (nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh()) for _ in "ab")
        x = leaf(rushlight, 5, 4, dtype=rushlight.float32)
        with rushlight.autocast("cpu", enabled=mixed):
            y, _ = call(lambda x, k: (outer(call(inner, x.sin()) * k), "label"), x, 3)
        y.sum().backward()
        return [z.tolist() for z in (y, x.grad, inner[0].weight.grad, rushlight.rand(2))]

    assert results(functools.partial(checkpoint, use_reentrant=reentrant)) == results(directly)


def test_second_derivatives_and_backward_inside():
    def slope(x):
        return rushlight.autograd.grad(x.sin().exp().sum(), x, create_graph=True)[0].square()

    assert rushlight.autograd.gradgradcheck(
        lambda x: recomputed(slope, x), leaf(rushlight, 3, dtype=rushlight.float64)
    )


@pytest.mark.parametrize(("stops", "finished"), [(True, 1), (False, 2)])
def test_early_stop(stops, finished):
    ends = []
    with set_checkpoint_early_stop(stops):
        y = recomputed(lambda x: (x.sin().cos(), ends.append(1))[0], leaf(rushlight, 3))
    y.sum().backward()
    assert len(ends) == finished


@either_kind
def test_activations_are_not_kept(reentrant):
    def held(segments):
        before = rushlight._C._memory_stats()["in_use"]
        y = checkpoint_sequential([rushlight.sin] * 32, segments, x, use_reentrant=reentrant)
        return rushlight._C._memory_stats()["in_use"] - before, y

    x = rushlight.ones(100_000, requires_grad=True)
    (whole, expected), (parted, y) = held(1), held(4)
    assert parted < whole / 2.5 and rushlight.equal(y, expected)


def test_mistakes_are_refused():
    x, sizes = leaf(rushlight, 4), [2, 3]
    with pytest.raises(CheckpointError, match="recomputed"):
        recomputed(lambda x: x[: sizes.pop()].sin(), x).sum().backward()
    with pytest.raises(RuntimeError, match="inplace"):
        recomputed(lambda x: x.exp().add_(1).sin(), x).sum().backward()
    changed = x * 1
    y = recomputed(rushlight.sin, changed)
    changed += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        rushlight.autograd.grad(checkpoint(rushlight.sin, x, use_reentrant=True).sum(), x)
    with pytest.raises(ValueError, match="2 functions into 3"):
        checkpoint_sequential([rushlight.sin] * 2, 3, x, use_reentrant=False)
