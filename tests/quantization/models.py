"""Small models for the tests of quantization."""

import rushlight
from rushlight import nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self.wide = nn.Conv2d(16, 16, 3, padding="same")
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False)
        self.last = nn.Conv2d(16, 8, 1)
        self.head = nn.Linear(8 * 4 * 4, 10)

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(nn.functional.relu6(self.wide(x)))
        y += x
        y = self.last(y.relu_())
        return self.head(y.view(y.size(0), -1))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, tokens, mask):
        x = self.words(tokens)
        x = self.norm(self.down(nn.functional.gelu(self.up(x))) + x)
        return (x * mask.unsqueeze(-1)).sum(1)


def images(batch=4):
    return rushlight.randn(batch, 3, 8, 8)


def sentences(batch=4, length=6):
    return {"tokens": rushlight.randint(50, (batch, length)), "mask": rushlight.ones(batch, length)}


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def kinds(graph):
    return [node.kind().partition("::")[2] for node in graph.all_nodes()]
