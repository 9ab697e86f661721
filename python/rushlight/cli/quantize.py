"""`rushlight quantize`: a saved model with int8 weights, and a report on it."""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import rushlight
from rushlight import _C
from rushlight.cli._models import add_model_arguments, on_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", help="the default is the model's path, ending in .int8.pt"
    )
    parser.add_argument(
        "--mode",
        choices=["static", "dynamic", "weights"],
        help="the default is static with .npy inputs, which are the calibration data, else dynamic",
    )
    parser.add_argument(
        "--batch",
        type=int,
        default=32,
        metavar="N",
        help="calibrate on N rows at a time; 0 for all",
    )
    parser.add_argument(
        "--observer", choices=["minmax", "moving_average", "histogram"], default="minmax"
    )
    parser.add_argument(
        "--keep-float", action="append", default=[], metavar="LAYER", help="wildcards work"
    )
    parser.add_argument(
        "--max-error", type=float, metavar="E", help="leave layers with a larger error in float"
    )


def _batches(inputs: tuple[Any, ...], size: int) -> Iterator[tuple[Any, ...]]:
    """Cuts the inputs along their first axis, if they all have the same one."""
    lengths = {len(x) for x in inputs if isinstance(x, rushlight.Tensor) and x.dim()}
    if size <= 0 or len(lengths) != 1:
        yield inputs
        return
    for start in range(0, lengths.pop(), size):
        yield tuple(
            x[start : start + size] if isinstance(x, rushlight.Tensor) and x.dim() else x
            for x in inputs
        )


@on_model
def run(model: Any, arguments: argparse.Namespace) -> bytes:
    path = arguments.output or os.path.splitext(arguments.model)[0] + ".int8.pt"
    if os.path.exists(path) and os.path.samefile(path, arguments.model):
        raise ValueError(f"writing {path!r} would overwrite the model")
    if arguments.method != "forward":
        raise NotImplementedError("only the method forward can be quantized")
    has_data = any(word.endswith(b".npy") for word in arguments.inputs)
    if arguments.mode == "static" and not has_data:
        raise ValueError("the static mode needs calibration data in .npy files")
    calibration = None
    if arguments.inputs:
        inputs = _C._commands.arguments(model, "forward", arguments.inputs)
        calibration = _batches(tuple(inputs), arguments.batch)
    quantized = rushlight.quantize(
        model,
        calibration,
        mode=arguments.mode or (None if has_data else "dynamic"),
        keep_float=arguments.keep_float,
        max_error=arguments.max_error,
        observer=arguments.observer,
    )
    quantized.save(path)
    return f"{quantized.report}\n".encode() + os.fsencode(f"Wrote {path}\n")
