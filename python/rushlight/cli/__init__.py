"""The `rushlight` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(arguments) -> exit status`.
Only the chosen one is imported.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

COMMANDS = {
    "demo": "train a small GPT for about a minute, and let it write",
    "info": "show the version, the CPU's features, the threads and the optional packages",
    "check": "list the torch names that a program uses and Rushlight lacks",
    "profile": "run a program, show where its time goes, and write an HTML report",
    "inspect": "show a saved model's methods, tensors and operators",
    "run": "call a saved model on .npy files",
    "bench": "measure a saved model's latency and throughput",
    "quantize": "give a saved model int8 weights, and report what that costs",
    "export": "write a saved model as an ONNX file",
    "launch": "run a program on several ranks, as torchrun does",
    "install": "install packages that depend on torch, without PyTorch",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="rushlight", epilog="To run a PyTorch program: python -m rushlight script.py"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    arguments = parser.parse_args(words)
    return command.run(arguments)
