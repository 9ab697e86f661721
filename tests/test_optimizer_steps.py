"""The fused optimiser steps against PyTorch's optimisers, on every kind of parameter."""

import numpy as np
import pytest
import torch

import rushlight as rl
from rushlight._C import _VariableFunctions as ops

# Shape, dtype, and whether the weights and the gradient are transposed.
PARAMETERS = [
    ((301, 203), "float32", False, False),
    ((), "float32", False, False),
    ((0, 3), "float32", False, False),
    ((5, 7), "float32", True, True),
    ((5, 7), "float32", True, False),
    ((9,), "float64", False, False),
    ((9,), "complex64", False, False),
]


def trained(lib, name, options):
    rng = np.random.default_rng(0)

    def draw(shape, dtype, transposed):
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if "complex" in dtype else 0)
        return lib.from_numpy(np.array(values, dtype, order="F" if transposed else "C"))

    weights = [draw(shape, dtype, transposed) for shape, dtype, transposed, _ in PARAMETERS]
    optimizer = getattr(lib.optim, name)(weights, lr=0.1, **options)
    for _ in range(4):
        for tensor, (shape, dtype, _, transposed) in zip(weights, PARAMETERS, strict=True):
            tensor.grad = draw(shape, dtype, transposed)
        optimizer.step()
    return [tensor.numpy() for tensor in weights]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "eps": 1e-2}),
        ("AdamW", {"betas": (0.3, 0.9)}),
    ],
)
def test_steps_match_pytorch_with_any_threads(name, options):
    threads = rl.get_num_threads()
    rl.set_num_threads(1)
    alone = trained(rl, name, options)
    rl.set_num_threads(5)
    shared = trained(rl, name, options)
    rl.set_num_threads(threads)
    for first, second, expected in zip(alone, shared, trained(torch, name, options), strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, expected, rtol=1e-5, atol=1e-5)


def descend(weights, grads):
    ops._sgd_step_(
        weights,
        grads,
        [],
        lr=1.0,
        momentum=0.0,
        dampening=0.0,
        weight_decay=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )


def test_a_parameter_listed_twice_takes_two_steps():
    weights = rl.zeros(200_000)
    descend([weights, weights], [rl.ones(200_000)] * 2)
    assert rl.equal(weights, rl.full((200_000,), -2.0))


def test_mismatched_lists_change_nothing():
    weights = [rl.zeros(3, dtype=rl.float64), rl.zeros(4)]
    with pytest.raises(RuntimeError, match=r"parameter 1 has shape \(4"):
        descend(weights, [rl.ones(3), rl.ones(3)])
    with pytest.raises(RuntimeError, match="2 tensors in each list"):
        descend(weights, [rl.ones(3)])
    assert weights[0].tolist() == [0, 0, 0]
