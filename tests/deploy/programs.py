"""The built programs, and the models that the tests of the commands give them."""

import os
import subprocess
from pathlib import Path

import rushlight as torch
from rushlight import Tensor, nn

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("RUSHLIGHT_BUILD_DIR", ROOT / "build"))


def finished(*command, typed=None):
    words = [os.fspath(word) for word in command]
    return subprocess.run(words, input=typed, capture_output=True, text=True, timeout=600)


def classifier():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 36, 3)
    return nn.Sequential(*layers).eval()


class Several(nn.Module):
    def forward(self, xs: list[Tensor], steps: int, scale: float = 2.0, negates: bool = False):
        total = torch.stack(xs).sum(0)
        for _ in range(steps):
            total = total * scale
        return {"../total": -total if negates else total, "..-total": total[0]}

    @torch.jit.export
    def same(self, x: Tensor):
        return x

    @torch.jit.export
    def count(self, x: Tensor):
        if x.numel() > 3:
            raise ValueError("too many")
        return x.numel(), x.bfloat16()
