"""Gradients of a weight that many steps use, which the engine makes with one product."""

import pytest
import torch.utils.checkpoint  # noqa: F401

import rushlight
from tests.programs import agrees, leaf

PRODUCTS = {
    "linear": lambda t, x, w: t.nn.functional.linear(x, w, w[0]),
    "mm": lambda t, x, w: x @ w,
    "transposed": lambda t, x, w: x @ w.t(),
    "of a batch": lambda t, x, w: t.nn.functional.linear(x[None].transpose(0, 1), w)[:, 0],
}


def unrolled(t, weight, product=PRODUCTS["linear"], steps=5, seen=lambda x: x):
    x = leaf(t, 7, 24)
    for _ in range(steps):
        x = (seen(product(t, x, weight)) / 8).sin()
    return x.sum()


@pytest.mark.parametrize("steps", [2, 5, 50])
@pytest.mark.parametrize("form", PRODUCTS)
@agrees
def test_the_steps_add_up(t, form, steps):
    weight = leaf(t, 24, 24)
    outputs = []
    unrolled(t, weight, PRODUCTS[form], steps, lambda x: outputs.append(x) or x)
    sum(x.square().sum() for x in outputs).backward()
    return weight.grad, weight.grad.stride()


@pytest.mark.parametrize("form", PRODUCTS)
def test_there_is_one_product_for_the_weight(form):
    loss = unrolled(rushlight, leaf(rushlight, 24, 24), PRODUCTS[form], 20)
    with rushlight.profiler.profile(record_shapes=True) as recorded:
        loss.backward()
    shapes = [event.input_shapes[0] for event in recorded.events() if event.name == "aten::mm"]
    assert [shape for shape in shapes if shape[0] == 24] == [[24, 140]]


@agrees
def test_hooks_and_captures_see_whole_gradients(t):
    seen, views = [], []
    weight = leaf(t, 24, 24)
    scaled = weight * 2
    scaled.register_hook(seen.append)

    def product(t, x, w):
        views.append(w.t())
        return x @ views[-1]

    loss = unrolled(t, scaled, product, 8)
    views[1].register_hook(seen.append)
    return t.autograd.grad(loss, [weight, views[2]]), seen


@agrees
def test_a_gradient_that_is_changed_in_place_later(t):
    class Doubling(t.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad.mul_(2))

    weight = leaf(t, 24, 24)
    unrolled(t, weight, lambda t, x, w: Doubling.apply(x) + x @ w).backward()
    return weight.grad


@agrees
def test_second_derivatives_and_a_retained_graph(t):
    weight = leaf(t, 24, 24)
    loss = unrolled(t, weight)
    (slope,) = t.autograd.grad(loss, weight, create_graph=True)
    for _ in range(2):
        (slope.square().sum() + loss).backward(retain_graph=True)
    return weight.grad


@agrees
def test_sparse_rows_and_recomputation(t):
    weight, rows = leaf(t, 24, 24), leaf(t, 7, 24).detach().relu().to_sparse()
    sum(t.mm(rows * i, weight).sin().sum() for i in range(4)).backward()
    t.utils.checkpoint.checkpoint(unrolled, t, weight, use_reentrant=False).backward()
    return weight.grad
