"""Small forms of the example GPT and CNN, trained for a few steps on any device."""

import copy

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F
from rushlight.xla.core import xla_model


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        query, key, value = self.qkv(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6))


def gpt(batch=4):
    model = nn.Sequential(nn.Embedding(20, 16), Block(16), Block(16), nn.Linear(16, 20))
    model[3].weight = model[0].weight
    tokens = torch.randint(20, (batch, 9))
    return nn.Sequential(model, nn.Flatten(0, 1)), tokens[:, :-1], tokens[:, 1:].flatten()


def cnn(batch=8):
    def stage(a, b):
        return (
            nn.Conv2d(a, b, 3, padding=1, bias=False),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(b),
            nn.ReLU(True),
        )

    model = nn.Sequential(*stage(1, 4), *stage(4, 8), nn.Flatten(), nn.Linear(72, 10))
    return model, torch.randn(batch, 1, 12, 12), torch.randint(10, (batch,))


def adamw(parameters):
    return torch.optim.AdamW(parameters, 1e-2, eps=1e-4)


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=1e-3)


def train(problem, make_optimizer, device="cpu", wrap=lambda model: model, steps=8):
    """The losses, and the state that the model ends in."""
    model, inputs, targets = copy.deepcopy(problem)
    optimizer = make_optimizer(model.to(device).parameters())
    schedule, call, losses = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9), wrap(model), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(call(inputs.to(device)), targets.to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        xla_model.optimizer_step(optimizer, barrier=True)
        schedule.step()
        losses.append(loss.item())
    return losses, {name: value.cpu() for name, value in model.state_dict().items()}


def assert_trains_as_eager(build, make_optimizer, **how):
    torch.manual_seed(0)
    problem = build()
    expected, actual = train(problem, make_optimizer), train(problem, make_optimizer, **how)
    assert expected[0][-1] < 0.8 * expected[0][0]
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-4)
