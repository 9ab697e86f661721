"""The speed workloads: ordinary PyTorch code that runs unchanged on both sides.

A workload takes `wrap`, which turns a module into its eager, compiled or traced
form, and returns one step. A step returns a tensor, which both sides must agree on;
so must they on what a training step's `learned` returns.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn

WORKLOADS = {}


def workload(*modes):
    def register(build):
        WORKLOADS[build.__name__] = (build, modes)
        return build

    return register


def training(model, optimizer, loss_of):
    weights = optimizer.param_groups[0]["params"]
    first = [w.detach().clone() for w in weights]

    def learned():
        gradients = torch.cat([w.grad.flatten() for w in weights if w.grad is not None])
        return gradients, sum(
            (w.detach() - w0).abs().sum() for w, w0 in zip(weights, first, strict=True)
        )

    def step():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step.learned = learned
    return step


def inference(wrap, model, *inputs):
    with torch.no_grad():
        model = wrap(model.eval(), inputs)
    batches = itertools.cycle([inputs, [x.flip(-1) for x in inputs]])

    def step():
        with torch.no_grad():
            return model(*next(batches))

    return step


@workload("eager")
def tiny_ops(wrap):
    """1,000 operator calls on 8 floats."""
    a, b = torch.rand(2, 4), torch.rand(2, 4)

    def step():
        for _ in range(200):
            c = torch.tanh(a + b) * 0.5
            c = c[1].sum()
        return c

    return step


@workload("eager")
def tiny_autograd(wrap):
    """1,000 recorded calls on 8 floats, then backward."""
    x = torch.rand(8, requires_grad=True)

    def step():
        y = x
        for _ in range(333):
            y = y.sin() * 0.9 + x
        return torch.autograd.grad(y.sum(), x)[0]

    return step


@workload("eager", "compile", "trace")
def policy_infer(wrap):
    net = nn.Sequential(
        nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
    )
    return inference(wrap, net, torch.randn(1, 17))


@workload("eager", "compile")
def mlp_train(wrap):
    net = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )
    x, y = torch.randn(64, 784), torch.randint(10, (64,))
    optimizer = torch.optim.Adam(net.parameters(), 1e-5)
    return training(wrap(net, (x,)), optimizer, lambda m: F.cross_entropy(m(x), y))


@workload("eager")
def pinn_train(wrap):
    """A physics-informed network: the loss holds a second derivative."""
    net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    x = torch.rand(256, 1, requires_grad=True)

    def residual(model):
        (du,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (ddu,) = torch.autograd.grad(du.sum(), x, create_graph=True)
        return (ddu + torch.sin(math.pi * x)).square().mean()

    return training(net, torch.optim.Adam(net.parameters(), 1e-5), residual)


class HandWrittenLstm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.input = nn.Linear(width, 4 * width)
        self.hidden = nn.Linear(width, 4 * width)

    def forward(self, sequence):
        h = c = torch.zeros_like(sequence[0])
        for x in sequence.unbind(0):
            i, f, g, o = (self.input(x) + self.hidden(h)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h


@workload("eager", "compile")
def lstm_train(wrap):
    net, x = HandWrittenLstm(128), torch.randn(24, 16, 128)
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    return training(wrap(net, (x,)), optimizer, lambda m: m(x).square().mean())


@workload("eager", "compile")
def cnn_train(wrap):
    def stage(channels_in, channels_out):
        conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
        return conv, nn.BatchNorm2d(channels_out), nn.ReLU(), nn.MaxPool2d(2)

    net = nn.Sequential(*stage(1, 32), *stage(32, 64), nn.Flatten(), nn.Linear(3136, 10))
    x, y = torch.randn(64, 1, 28, 28), torch.randint(10, (64,))
    optimizer = torch.optim.SGD(net.parameters(), 1e-5, momentum=0.9)
    return training(wrap(net, (x,)), optimizer, lambda m: F.cross_entropy(m(x), y))


def conv_norm(channels_in, channels_out, size, stride):
    conv = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels_out))


class Residual(nn.Module):
    def __init__(self, channels_in, channels_out):
        super().__init__()
        stride = channels_out // channels_in
        self.first = conv_norm(channels_in, channels_out, 3, stride)
        self.second = conv_norm(channels_out, channels_out, 3, 1)
        self.skip = conv_norm(channels_in, channels_out, 1, 2) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


@workload("eager", "compile", "trace")
def resnet18_infer(wrap):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net = nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)
    return inference(wrap, net, torch.randn(1, 3, 224, 224))


class TransformerBlock(nn.Module):
    def __init__(self, width, heads, causal):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def transformer(vocabulary, width, heads, depth, causal):
    blocks = [TransformerBlock(width, heads, causal) for _ in range(depth)]
    return nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.LayerNorm(width))


@workload("eager", "compile", "trace")
def encoder_query(wrap):
    """A 16-token search query through a sentence encoder of MiniLM's size."""
    return inference(wrap, transformer(1000, 384, 12, 6, False), torch.randint(1000, (1, 16)))


@workload("eager", "compile", "trace")
def encoder_batch(wrap):
    return inference(wrap, transformer(1000, 384, 12, 6, False), torch.randint(1000, (8, 128)))


@workload("eager", "compile")
def gpt_train(wrap):
    net = nn.Sequential(transformer(256, 128, 4, 4, True), nn.Linear(128, 256))
    tokens = torch.randint(256, (12, 65))
    x, y = tokens[:, :-1], tokens[:, 1:].flatten()
    optimizer = torch.optim.AdamW(net.parameters(), 1e-5)
    return training(wrap(net, (x,)), optimizer, lambda m: F.cross_entropy(m(x).flatten(0, 1), y))


class Pointwise(nn.Module):
    def forward(self, x, gain):
        x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@workload("eager", "compile", "trace")
def pointwise_chain(wrap):
    """RMS norm and GELU written out by hand, over 16 MiB."""
    return inference(wrap, Pointwise(), torch.randn(4096, 1024), torch.rand(1024))
