"""`rushlight bench`: a saved model's latency and throughput."""

import argparse
from typing import Any

from rushlight import _C
from rushlight.cli._models import add_model_arguments, on_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--seconds", type=float, default=2, help="how long to measure")
    parser.add_argument("--callers", type=int, default=1, help="threads that call it at once")


@on_model
def run(model: Any, arguments: argparse.Namespace) -> bytes:
    limits = arguments.seconds, arguments.callers
    return _C._commands.bench(model, arguments.method, arguments.inputs, *limits)
