#!/usr/bin/env python3
"""Time int8 models beside our frozen float32 and ONNX Runtime's int8.

    int8.py [MODEL ...]

Each side quantizes the same float model with its own tools: convolutional networks statically, and
encoders dynamically. The sides take turns, and a time is the median of the turns. An error is the
distance from the float output, relative to its norm. Without VNNI, ONNX Runtime's sums saturate
unless it is told to be exact, so it runs both ways.
"""

import argparse
import contextlib
import json
import logging
import statistics
import subprocess
import tempfile
import warnings

import numpy as np
import torch
from frozen import MODELS, frozen_step
from sides import PYTORCH, RUSHLIGHT
from speed import TURNS, answer, turn
from turns import serve_turns

NAMES = "resnet18_infer", "encoder_query", "encoder_batch", "resnet50", "mobile_infer"
ENGINES = {"int8": RUSHLIGHT, "float": RUSHLIGHT, "onnx": PYTORCH, "onnx_exact": PYTORCH}


def int8_step(model, x):
    quantized = torch.quantize(model, [x], mode="static" if x.is_floating_point() else "dynamic")
    return lambda: quantized(x)


def onnx_runtime_step(model, x, is_exact):
    import onnxruntime
    from onnxruntime import quantization

    feed = {"x": x.numpy()}

    class Batches(quantization.CalibrationDataReader):
        rest = iter([feed])

        def get_next(self):
            return next(self.rest, None)

    logging.disable(logging.WARNING)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    with tempfile.TemporaryDirectory() as folder:
        paths = f"{folder}/float.onnx", f"{folder}/int8.onnx"
        torch.onnx.export(model, (x,), paths[0], input_names=["x"], dynamo=False)
        if x.is_floating_point():
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                *paths, Batches(), per_channel=True, activation_type=unsigned
            )
        else:
            quantization.quantize_dynamic(*paths, per_channel=True)
        session = onnxruntime.InferenceSession(paths[1], options)
    return lambda: session.run(None, feed)[0]


@torch.no_grad()
def serve(name, engine):
    """One side: report its error, then time one turn per line of input."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = MODELS[name]()
    expected = model.eval()(x).numpy()
    if engine.startswith("onnx"):
        step = onnx_runtime_step(model, x, engine == "onnx_exact")
    else:
        step = (int8_step if engine == "int8" else frozen_step)(model, x)
    error = np.linalg.norm(np.asarray(step()) - expected) / np.linalg.norm(expected)
    kernel = torch._C._quantization.kernel_name() if engine == "int8" else ""
    print(json.dumps({"error": float(error), "kernel": kernel}), flush=True)
    serve_turns(step)


def compare(name):
    with contextlib.ExitStack() as stack:
        sides, reports = [], []
        for engine, python in ENGINES.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [*python, __file__, "--serve", engine, name]
            sides.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            reports.append(answer(sides[-1]))
        turns = [[turn(side) for side in sides] for _ in range(TURNS)]
    times = [*map(statistics.median, zip(*turns, strict=True))]
    print(f"{name}, on the {reports[0]['kernel']} kernel")
    for engine, seconds, report in zip(ENGINES, times, reports, strict=True):
        ratio = f"{seconds / times[0]:5.2f}x our int8's time"
        print(f"  {engine:10} {1e3 * seconds:9.3f} ms  {ratio}  error {report['error']:6.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.names[0], args.serve)
    for name in args.names or NAMES:
        compare(name)


if __name__ == "__main__":
    main()
