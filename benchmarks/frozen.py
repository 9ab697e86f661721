#!/usr/bin/env python3
"""Time frozen models beside PyTorch's and ONNX Runtime, and the time that freezing takes.

    frozen.py [MODEL ...]

The sides take turns, and a time is the median of the turns. ONNX Runtime runs PyTorch's export.
The peak takes turns too. Its share counts products as written, so Winograd's method can take
it past 100%.
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import time
import warnings

import more_workloads
import numpy as np
import torch
import workloads
from sides import PYTORCH, RUSHLIGHT
from speed import SETTLE_SECONDS, TURN_SECONDS, TURNS, answer, sample, turn
from torch import nn
from turns import serve_turns
from workloads import conv_norm


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(conv_norm(inputs, width, 1, 1), nn.ReLU(True)),
            *(conv_norm(width, width, 3, stride), nn.ReLU(True)),
            conv_norm(width, 4 * width, 1, 1),
        )
        self.skip = (
            nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)
        )

    def forward(self, x):
        return self.body(x).add_(self.skip(x)).relu_()


def resnet50():
    layers, inputs = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for i in range(count):
            layers.append(Bottleneck(inputs, width, 2 if i == 0 and width > 64 else 1))
            inputs = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)
    return nn.Sequential(*layers, *head), torch.randn(1, 3, 224, 224)


class Patches(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).flatten(2).transpose(1, 2)


def vit_small():
    blocks = [workloads.TransformerBlock(384, 6, False) for _ in range(12)]
    model = nn.Sequential(Patches(3, 384, 16, 16), *blocks, nn.LayerNorm(384))
    return model, torch.randn(1, 3, 224, 224)


def from_workload(name):
    def build():
        found = []
        WORKLOADS[name][0](lambda model, inputs: found.extend([model, *inputs]))
        return found

    return build


WORKLOADS = workloads.WORKLOADS | more_workloads.WORKLOADS
INFERRING = "policy_infer", "resnet18_infer", "encoder_query", "encoder_batch", "mobile_infer"
MODELS = {name: from_workload(name) for name in INFERRING}
MODELS |= {build.__name__: build for build in (resnet50, vit_small)}


def count_flops(model, x):
    """Twice the products in linear layers, convolutions and attention."""
    counts = []

    def count(layer, inputs, output):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            pixels = output.numel() // len(layer.weight)
            counts.append(2 * pixels * layer.weight.numel())
        elif isinstance(layer, workloads.TransformerBlock):
            counts.append(4 * output.numel() * output.size(1))

    with nn.modules.module.register_module_forward_hook(count):
        model(x)
    return sum(counts)


def peak_flops():
    """The rate of multiply-adds in registers over a turn, since the machine's speed drifts."""
    from rushlight._C import _spin_multipliers

    time.sleep(SETTLE_SECONDS)
    flops, began = 0, time.perf_counter()
    while time.perf_counter() - began < TURN_SECONDS:
        flops += _spin_multipliers(1 << 22)
    return flops / (time.perf_counter() - began)


def onnx_runtime_step(model, x):
    import onnxruntime

    file = io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, feed = onnxruntime.InferenceSession(file.getvalue(), options), {"x": x.numpy()}
    return lambda: session.run(None, feed)[0]


def frozen_step(model, x):
    frozen = torch.jit.freeze(torch.jit.trace(model, x))
    return lambda: frozen(x)


@torch.no_grad()
def serve(name, engine):
    """One side: report what preparing took and a result, then time one turn per line of input."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = MODELS[name]()
    flops = count_flops(model.eval(), x)
    began = time.perf_counter()
    step = (onnx_runtime_step if engine == "onnx" else frozen_step)(model, x)
    report = {"freeze": time.perf_counter() - began, "flops": flops}
    print(json.dumps(report | {"result": [sample(step()) for _ in range(3)][-1]}), flush=True)
    serve_turns(step)


def compare(name):
    with contextlib.ExitStack() as stack:
        sides, reports = [], []
        for python, engine in (RUSHLIGHT, "frozen"), (PYTORCH, "frozen"), (PYTORCH, "onnx"):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [*python, __file__, "--serve", engine, name]
            sides.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            reports.append(answer(sides[-1]))
        expected = reports[1]["result"]
        for report in reports:
            np.testing.assert_allclose(
                report["result"], expected, 1e-3, 2e-4 * np.abs(expected).max()
            )
        turns = [[peak_flops(), *map(turn, sides)] for _ in range(TURNS)]
    peak, ours, theirs, onnx = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{name:16} {1e3 * ours:9.3f} {1e3 * theirs:9.3f} {1e3 * onnx:9.3f} {theirs / ours:7.2f}x"
        f" {onnx / ours:7.2f}x {reports[0]['flops'] / ours / peak:7.0%}"
        f" {reports[0]['freeze']:8.3f} {reports[1]['freeze']:8.3f} {peak / 1e9:8.0f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.names[0], args.serve)
    print(
        f"{'':16} {'ours ms':>9} {'torch ms':>9} {'ORT ms':>9} {'vs torch':>8} {'vs ORT':>8}"
        f" {'of peak':>7} trace and freeze s   peak GFLOP/s"
    )
    for name in args.names or MODELS:
        compare(name)


if __name__ == "__main__":
    main()
