"""`rushlight run`: calls a saved model on .npy files."""

import argparse
import os
from typing import Any

from rushlight import _C
from rushlight.cli._models import add_model_arguments, on_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", default="", help="a .npy file, or a folder for several results"
    )


@on_model
def run(model: Any, arguments: argparse.Namespace) -> bytes:
    output = os.fsencode(arguments.output)
    return _C._commands.run(model, arguments.method, arguments.inputs, output)
