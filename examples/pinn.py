"""Solves a damped oscillator's equation with a physics-informed network, and plots the result.

The network never sees the solution. Its loss is the residual of u'' + 2 d u' + w² u = 0, whose
derivatives come from autograd, and its form builds in u(0) = 1 and u'(0) = 0.

This is plain PyTorch. Run it on Rushlight with `python -m rushlight examples/pinn.py`.
"""

import argparse
import math
import time

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

DAMPING, FREQUENCY = 2.0, 20.0


class Solution(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.waves = nn.Linear(1, width)
        self.mix = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, t: Tensor) -> Tensor:
        features = torch.sin(FREQUENCY * self.waves(t))
        return 1 + torch.tanh(FREQUENCY * t / 2) ** 2 * self.mix(features)


def exact(t: Tensor) -> Tensor:
    w = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return torch.exp(-DAMPING * t) * (torch.cos(w * t) + DAMPING / w * torch.sin(w * t))


def residual_loss(model: nn.Module, t: Tensor) -> Tensor:
    u = model(t)
    (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
    return ((acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u).square().mean()


def train(model: nn.Module, steps: int) -> list[float]:
    t = torch.linspace(0, 1, 128).unsqueeze(1).requires_grad_()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = residual_loss(model, t)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def plot(t: Tensor, learned: Tensor, losses: list[float], path: str) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    left.plot(t.tolist(), exact(t).tolist(), color="0.8", linewidth=5, label="exact")
    left.plot(t.tolist(), learned.tolist(), "--", label="network")
    left.set(title="A damped oscillator", xlabel="time", ylabel="displacement")
    left.legend()
    right.semilogy(losses)
    right.set(title="Training", xlabel="step", ylabel="mean squared residual")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--plot", default="pinn.png", help="where the picture goes")
    options = parser.parse_args()
    if options.steps < 10:
        parser.error(f"--steps must be at least 10, got {options.steps}")

    torch.manual_seed(0)
    model = Solution()
    began = time.perf_counter()
    losses = train(model, options.steps)
    print(f"{options.steps} steps in {time.perf_counter() - began:.1f} s on {torch.__version__}")
    t = torch.linspace(0, 1, 500).unsqueeze(1)
    with torch.no_grad():
        learned = model(t)
    print(f"Largest error: {(learned - exact(t)).abs().max():.5f}")
    plot(t, learned, losses, options.plot)
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
