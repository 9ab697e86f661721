"""Whole LSTM layers in float32, whose steps run as one operator."""

import pytest
import torch

import rushlight
from rushlight.testing import assert_close
from tests.programs import agrees

SHAPES = {
    "one sequence": (9, 1, 70, {}),
    "sequences for each thread": (5, 29, 33, {}),
    "long products": (4, 13, 150, {"bias": False}),
    "both ways": (6, 3, 5, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
}


def problem(lib, steps, batch, size, options):
    lib.manual_seed(0)
    net = lib.nn.LSTM(7, size, **options)
    x = lib.randn((batch, steps, 7) if net.batch_first else (steps, batch, 7), requires_grad=True)
    sweeps = net.num_layers * (1 + net.bidirectional)
    state = [lib.randn(sweeps, batch, size, requires_grad=True) for _ in range(2)]
    return net, x, state


def outcome(lib, name, loss_of):
    net, x, state = problem(lib, *SHAPES[name])
    y, (hidden, cell) = net(x, state)
    inputs = [x, *state, *net.parameters()]
    grads = lib.autograd.grad(loss_of(lib, y, hidden, cell, inputs), inputs)
    return [each.tolist() for each in (y, hidden, cell, *grads)]


def penalty(lib, y, hidden, cell, inputs):
    slopes = lib.autograd.grad(y.sin().mean() + cell.mean(), inputs, create_graph=True)
    return sum(slope.square().sum() for slope in slopes)


LOSSES = {
    "all": lambda lib, y, hidden, cell, _: y.sin().mean() + hidden.cos().mean() + cell.sin().mean(),
    "a broadcast gradient": lambda lib, y, *_: y.sum() / 16,
    "the last cell": lambda lib, y, hidden, cell, _: cell.square().mean(),
    "second order": penalty,
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", SHAPES)
def test_results_and_gradients(name, loss):
    for ours, theirs in zip(
        *(outcome(t, name, LOSSES[loss]) for t in (rushlight, torch)), strict=True
    ):
        assert_close(rushlight.tensor(ours), rushlight.tensor(theirs))


def test_the_steps_are_one_operator():
    net, x, state = problem(rushlight, *SHAPES["one sequence"])
    with rushlight.profiler.profile() as profile:
        net(x, state)[0].sum().backward()
    assert "aten::_lstm_sweep_backward" in {event.key for event in profile.key_averages()}


def test_the_number_of_threads_changes_no_bit():
    usual, results = rushlight.get_num_threads(), []
    try:
        for count in 1, 2, 5:
            rushlight.set_num_threads(count)
            results.append(outcome(rushlight, "sequences for each thread", LOSSES["all"]))
    finally:
        rushlight.set_num_threads(usual)
    assert results[0] == results[1] == results[2]


def test_the_output_may_change_in_place():
    def slope(change):
        net, x, state = problem(rushlight, *SHAPES["one sequence"])
        return rushlight.autograd.grad(change(net(x, state)[0]).sum(), net.weight_hh_l0)

    assert_close(slope(rushlight.relu_), slope(rushlight.relu))


@agrees
def test_a_batch_of_gradients(lib):
    net, x, state = problem(lib, *SHAPES["both ways"])
    y = net(x, state)[0]
    seeds = lib.randn(3, *y.shape)
    if lib is torch:
        return lib.stack([lib.autograd.grad(y, x, seed, retain_graph=True)[0] for seed in seeds])
    return lib.autograd.grad(y, x, seeds, is_grads_batched=True)[0]
