"""Workloads of other kinds than those of workloads.py, for `speed.py --from more_workloads`."""

import torch
import torch.nn.functional as F
from torch import nn
from workloads import inference, training


def conv_block(channels_in, channels_out, size, stride=1, groups=1, activation=nn.ReLU6):
    conv = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels_out), activation())


class InvertedResidual(nn.Module):
    def __init__(self, channels_in, channels_out, stride, expansion):
        super().__init__()
        wide = channels_in * expansion
        self.has_skip = stride == 1 and channels_in == channels_out
        self.body = nn.Sequential(
            conv_block(channels_in, wide, 1) if expansion > 1 else nn.Identity(),
            conv_block(wide, wide, 3, stride, groups=wide),
            conv_block(wide, channels_out, 1, activation=nn.Identity),
        )

    def forward(self, x):
        return x + self.body(x) if self.has_skip else self.body(x)


def mobile_infer(wrap):
    """MobileNetV2, which is mostly depthwise and 1x1 convolutions."""
    layers, width = [conv_block(3, 32, 3, 2)], 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, channels, count, stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for i in range(count):
            layers.append(InvertedResidual(width, channels, 1 if i else stride, expansion))
            width = channels
    head = conv_block(width, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    return inference(wrap, nn.Sequential(*layers, *head), torch.randn(1, 3, 224, 224))


class UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()

        def twice(channels_in, channels_out):
            sizes = channels_in, channels_out
            return nn.Sequential(
                *(conv_block(n, channels_out, 3, activation=nn.ReLU) for n in sizes)
            )

        self.down = nn.ModuleList(map(twice, [3, *widths], widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            skips.append(stage(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def unet_train(wrap):
    net, x, y = UNet([16, 32, 64, 128]), torch.randn(4, 3, 64, 64), torch.randint(4, (4, 64, 64))
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9)
    return training(net, optimizer, lambda m: F.cross_entropy(m(x), y))


def nn_lstm_train(wrap):
    net = nn.ModuleList([nn.Embedding(1000, 128), nn.LSTM(128, 256, 2), nn.Linear(256, 1000)])
    tokens = torch.randint(1000, (36, 20))

    def loss(model):
        embed, lstm, head = model
        return F.cross_entropy(
            head(lstm(embed(tokens[:-1]))[0]).flatten(0, 1), tokens[1:].flatten()
        )

    return training(net, torch.optim.SGD(net.parameters(), 1e-3), loss)


def graph_train(wrap):
    """A sparse graph convolution, then messages gathered and scattered along 100,000 edges."""
    nodes = 10_000
    source, target = edges = torch.randint(nodes, (2, 10 * nodes))
    weights = torch.full((10 * nodes,), 0.1)
    adjacency = torch.sparse_coo_tensor(
        edges, weights, (nodes, nodes), check_invariants=True
    ).coalesce()
    x, y = torch.randn(nodes, 64), torch.randint(8, (nodes,))
    net = nn.ModuleList([nn.Linear(64, 32), nn.Linear(32, 32), nn.Linear(32, 8)])

    def loss(model):
        hidden = F.relu(torch.sparse.mm(adjacency, model[0](x)))
        messages = model[1](hidden)[source] * torch.sigmoid(hidden.index_select(0, target))
        summed = torch.zeros_like(hidden).scatter_add(
            0, target[:, None].expand_as(messages), messages
        )
        return F.cross_entropy(model[2](F.relu(summed)), y)

    return training(net, torch.optim.Adam(net.parameters(), 1e-5), loss)


def recommender_train(wrap):
    """Eight large tables with sparse gradients, and the dot products between their outputs."""
    batch, features = 512, 8
    tables = nn.ModuleList(
        nn.EmbeddingBag(100_000, 32, mode="sum", sparse=True) for _ in range(features)
    )
    bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, 32))
    top = nn.Sequential(nn.Linear(32 + 36, 128), nn.ReLU(), nn.Linear(128, 1))
    dense, clicks = torch.randn(batch, 13), torch.rand(batch).round()
    bags = torch.randint(100_000, (features, batch, 10))
    rows, columns = torch.tril_indices(features + 1, features + 1, -1)

    def loss(_):
        parts = [
            bottom(dense),
            *(table(bag) * 0.1 for table, bag in zip(tables, bags, strict=True)),
        ]
        stacked = torch.stack(parts, 1)
        pairs = (stacked @ stacked.mT)[:, rows, columns]
        return F.binary_cross_entropy_with_logits(
            top(torch.cat([parts[0], pairs], 1))[:, 0], clicks
        )

    groups = [
        {"params": [*bottom.parameters(), *top.parameters()]},
        {"params": tables.parameters()},
    ]
    return training(None, torch.optim.SGD(groups, 1e-3), loss)


class DecoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 6 * width), nn.Linear(3 * width, width)

    def forward(self, x, cache):
        q, k, v = (
            self.qkv(self.first_norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        cache[:] = (
            [torch.cat(pair, 2) for pair in zip(cache, (k, v), strict=True)] if cache else (k, v)
        )
        x = x + self.out(F.scaled_dot_product_attention(q, *cache).transpose(1, 2).flatten(2))
        gate, value = self.up(self.second_norm(x)).chunk(2, 2)
        return x + self.down(F.silu(gate) * value)


def decode(wrap):
    """32 tokens, one at a time, with a cache of keys and values."""
    embed, head = nn.Embedding(4000, 384), nn.Linear(384, 4000)
    blocks = [DecoderBlock(384, 6) for _ in range(4)]

    @torch.inference_mode()
    def step():
        token, caches = torch.zeros(1, 1, dtype=torch.long), [[] for _ in blocks]
        for _ in range(32):
            x = embed(token)
            for block, cache in zip(blocks, caches, strict=True):
                x = block(x, cache)
            token = (logits := head(x)).argmax(2)
        return logits

    return step


def simulate(wrap):
    """In float64: 400 bodies under gravity, and a field that diffuses."""
    start, field = (
        torch.randn(400, 3, dtype=torch.float64),
        torch.rand(256, 256, dtype=torch.float64),
    )
    smoothing = torch.softmax(torch.randn(256, 256, dtype=torch.float64), 1)

    def step():
        place, speed, heat = start, torch.zeros_like(start), field
        for _ in range(5):
            apart = place[None] - place[:, None]
            pull = apart * (apart.square().sum(2, keepdim=True) + 0.01).pow(-1.5)
            speed = speed + 1e-3 * pull.sum(1)
            place = place + 1e-3 * speed
            around = sum(heat.roll(shift, dim) for shift in (1, -1) for dim in (0, 1))
            heat = smoothing @ (heat + 0.1 * (around - 4 * heat) + torch.exp(-heat))
        return torch.cat([speed.flatten(), heat[0]])

    return step


WORKLOADS = {"mobile_infer": (mobile_infer, ("eager", "trace"))} | {
    build.__name__: (build, ("eager",))
    for build in (unet_train, nn_lstm_train, graph_train, recommender_train, decode, simulate)
}
