"""Products and convolutions of drawn shapes and layouts, against PyTorch in double precision."""

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import rushlight as rl

SIZES = st.sampled_from([1, 2, 3, 7, 16, 17, 70])


def draw_pair(data, shape):
    """The same values in both libraries; ours lie in memory in a drawn order."""
    order = data.draw(st.permutations(range(len(shape))))
    stored = torch.randn([shape[d] for d in order], generator=torch.Generator().manual_seed(0))
    inverse = [order.index(d) for d in range(len(shape))]
    ours = rl.from_numpy(stored.numpy()).permute(inverse)
    return ours.requires_grad_(), stored.permute(inverse).double().contiguous().requires_grad_()


def assert_same_with_gradients(data, call, shapes):
    ours, theirs = zip(*(draw_pair(data, shape) for shape in shapes), strict=True)
    with rl.no_grad():
        unrecorded = call(rl, *ours)
    actual, exact = call(rl, *ours), call(torch, *theirs)
    our_grad, their_grad = draw_pair(data, exact.shape)
    for a, b in zip(
        (unrecorded, actual, *rl.autograd.grad(actual, ours, our_grad)),
        (exact, exact, *torch.autograd.grad(exact, theirs, their_grad)),
        strict=True,
    ):
        margin = 2e-5 * max(b.abs().max().item(), 1)
        as_torch = torch.from_numpy(a.detach().numpy()).double()
        torch.testing.assert_close(as_torch, b, atol=margin, rtol=0)


@settings(max_examples=100)
@given(st.data(), SIZES, SIZES, SIZES, st.lists(st.integers(2, 3), max_size=3))
def test_matmul(data, rows, depth, columns, batch):
    def broadcast_batch():
        kept = batch[data.draw(st.integers(0, len(batch))) :]
        return [data.draw(st.sampled_from([size, 1])) for size in kept]

    shapes = [*broadcast_batch(), rows, depth], [*broadcast_batch(), depth, columns]
    assert_same_with_gradients(data, lambda lib, a, b: a @ b, shapes)


@settings(max_examples=100)
@given(st.data(), st.integers(1, 3), st.booleans(), SIZES, SIZES, st.sampled_from([1, 2, 19]))
def test_convolution(data, axes, transposed, inputs, outputs, groups):
    def per_axis(least, most):
        return data.draw(st.lists(st.integers(least, most), min_size=axes, max_size=axes))

    assume(groups * inputs * outputs < 5000)
    kernel, stride, padding, dilation = (per_axis(*x) for x in [(1, 3), (1, 3), (0, 2), (1, 2)])
    size = per_axis(5, [300, 40, 8][axes - 1])
    weight = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    batch = data.draw(st.integers(1, 3))
    shapes = [batch, groups * inputs, *size], [*weight, *kernel], [groups * outputs]

    def call(lib, *operands):
        return lib.convolution(*operands, stride, padding, dilation, transposed, [0] * axes, groups)

    assert_same_with_gradients(data, call, shapes)
