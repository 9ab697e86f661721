"""Function transforms and checkpointing, beside PyTorch. Each figure comes from a new process."""

import subprocess
import sys
import timeit

import torch
import torch.nn.functional as F
from sides import PYTORCH, RUSHLIGHT
from torch import nn
from torch.func import functional_call, grad, hessian, vmap
from torch.utils.checkpoint import checkpoint_sequential


def milliseconds(work):
    work()
    return 1e3 * min(timeit.repeat(work, number=1, repeat=30))


def loss_of(model):
    def loss(params, inputs, labels):
        return F.cross_entropy(functional_call(model, params, (inputs,)), labels)

    return loss, {name: parameter.detach() for name, parameter in model.named_parameters()}


def per_sample_gradients():
    """64 images of 28 x 28, through two convolutions and a linear layer."""
    stages = [
        (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in [(1, 16), (16, 32)]
    ]
    loss, params = loss_of(nn.Sequential(*sum(stages, ()), nn.Flatten(), nn.Linear(32 * 49, 10)))
    images, labels = torch.randn(64, 1, 1, 28, 28), torch.randint(10, (64, 1))
    return milliseconds(lambda: vmap(grad(loss), (None, 0, 0))(params, images, labels))


def mlp_hessian():
    """All 484 parameters of a 8-16-16-4 network, on 32 samples."""
    layers = nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)
    loss, params = loss_of(nn.Sequential(*layers))
    inputs, labels = torch.randn(32, 8), torch.randint(4, (32,))
    return milliseconds(lambda: hessian(loss)(params, inputs, labels))


def resident_mib(field):
    with open("/proc/self/status") as status:
        return int(status.read().split(field)[1].split()[0]) / 1024


def step_memory(segments):
    """How far one step of 64 layers, on 8192 x 128 activations, raises the resident peak."""
    model = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.GELU()) for _ in range(64)))
    inputs = torch.randn(8192, 128)
    checkpoint_sequential(model, 2, inputs[:1], use_reentrant=False).sum().backward()  # Imports.
    before = resident_mib("VmRSS:")
    checkpoint_sequential(model, segments, inputs, use_reentrant=False).sum().backward()
    return resident_mib("VmHWM:") - before


FIGURES = {
    "per-sample gradients, ms": per_sample_gradients,
    "Hessian, ms": mlp_hessian,
    "deep model, MiB": lambda: step_memory(1),
    "checkpointed, MiB": lambda: step_memory(8),
}


def main():
    print(f"{'':26}{'Rushlight':>10}{'PyTorch':>10}{'ratio':>8}")
    for name in FIGURES:
        ours, theirs = (
            float(subprocess.check_output([*side, __file__, name])) for side in (RUSHLIGHT, PYTORCH)
        )
        print(f"{name:26}{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        torch.manual_seed(0)
        print(FIGURES[sys.argv[1]]())
    else:
        main()
