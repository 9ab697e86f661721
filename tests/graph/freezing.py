"""What the tests of freezing share: small models, and a comparison with eager mode."""

import re

import rushlight as rl
from rushlight import nn


class Model(nn.Module):
    """`forward(self, *inputs)` as a function, and submodules and buffers by keyword."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            if isinstance(part, rl.Tensor):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def seasoned(norm):
    """A batch norm whose statistics and parameters all matter."""
    for tensor in (norm.running_mean, norm.running_var, *norm.parameters()):
        tensor.detach().uniform_(0.5, 1.5)
    return norm


def frozen(model, *inputs, **options):
    traced = rl.jit.trace(model.eval(), tuple(x.clone() for x in inputs), check_trace=False)
    return rl.jit.freeze(traced, **options)


def kinds(graph):
    """The kinds of a graph's own nodes, without their namespaces and without constants."""
    names = (node.kind() for node in graph.nodes())
    return [re.sub(r"\w+::", "", name) for name in names if name != "prim::Constant"]


def planned(module, *inputs):
    with rl.no_grad():
        return kinds(module.graph_for(*(x.clone() for x in inputs)))


def strides_that_matter(tensor):
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_like_eager(module, model, *inputs, tolerance=2e-5):
    """The same values and strides, and the same effects on the inputs."""
    results = []
    for run in (module, model):
        copies = [x.clone() for x in inputs]
        with rl.no_grad():
            result = run(*copies)
        results.append([*(result if isinstance(result, tuple) else [result]), *copies])
    for ours, expected in zip(*results, strict=True):
        scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
        rl.testing.assert_close(
            ours, expected, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True
        )
        assert not ours.numel() or strides_that_matter(ours) == strides_that_matter(expected)
