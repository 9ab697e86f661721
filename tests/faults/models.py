"""One small network in each form that can run, for the fault tests and their child processes."""

import rushlight as torch
from rushlight import nn

FORMS = ["eager", "traced", "scripted", "frozen", "quantized", "compiled"]


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(256, 128),
        nn.GELU(),
        nn.LayerNorm(128),
    ).eval()


def images(count=2, side=16):
    return torch.arange(count * 3.0 * side * side).cos().view(count, 3, side, side)


def in_form(form, net):
    """It has not run yet, so its first call makes its plan."""
    if form == "compiled":
        return torch.compile(net)
    if form == "quantized":
        return torch.quantize(net, [images()])
    if form == "scripted":
        return torch.jit.script(net)
    if form == "eager":
        return net
    traced = torch.jit.trace(net, images(), check_trace=False)
    return torch.jit.freeze(traced) if form == "frozen" else traced
