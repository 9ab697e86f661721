"""`rushlight inspect`: a saved model's methods, tensors and operators."""

import argparse
from typing import Any

from rushlight import _C
from rushlight.cli._models import add_model_arguments, on_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, takes_inputs=False)
    parser.add_argument("--graph", action="store_true", help="also print the method's graph")


@on_model
def run(model: Any, arguments: argparse.Namespace) -> bytes:
    return _C._commands.inspect(model, arguments.method, arguments.graph)
