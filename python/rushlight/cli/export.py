"""`rushlight export`: a saved model as an ONNX file."""

import argparse
import os
from typing import Any

import rushlight
from rushlight import _C
from rushlight.cli._models import add_model_arguments, on_model


def _axis(word: str) -> tuple[str, int, str]:
    """From INPUT:AXIS, or INPUT:AXIS=NAME."""
    place, _, label = word.partition("=")
    name, _, axis = place.rpartition(":")
    if not name or not axis.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected INPUT:AXIS or INPUT:AXIS=NAME, not {word!r}")
    return name, int(axis), label or f"{name}_{axis}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", help="the default is the model's path, ending in .onnx")
    parser.add_argument("--opset", type=int, help="from 13 to 20")
    parser.add_argument(
        "--dynamic-batch", action="store_true", help="let the first axis of each input vary"
    )
    parser.add_argument(
        "--dynamic",
        type=_axis,
        action="append",
        default=[],
        metavar="INPUT:AXIS[=NAME]",
        help="let this axis vary; axes with one name have one size",
    )
    parser.add_argument(
        "--external-data", action="store_true", help="put the weights in OUTPUT.data at any size"
    )


def _batch_axes(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [*map(_batch_axes, value)]
    return {0: "batch"} if isinstance(value, rushlight.Tensor) and value.dim() else None


@on_model
def run(model: Any, arguments: argparse.Namespace) -> bytes:
    path = arguments.output or os.path.splitext(arguments.model)[0] + ".onnx"
    if os.path.exists(path) and os.path.samefile(path, arguments.model):
        raise ValueError(f"writing {path!r} would overwrite the model")
    example = _C._commands.arguments(model, arguments.method, arguments.inputs)
    axes: dict[str, dict[int, str]] = {}
    for name, axis, label in arguments.dynamic:
        axes.setdefault(name, {})[axis] = label
    program = rushlight.onnx.export(
        getattr(model.eval(), arguments.method),
        example,
        opset_version=arguments.opset,
        dynamic_axes=axes,
        dynamic_shapes=_batch_axes(example) if arguments.dynamic_batch else None,
    )
    assert program is not None
    program.save(path, external_data=arguments.external_data)
    return os.fsencode(f"Wrote {path}\n")
