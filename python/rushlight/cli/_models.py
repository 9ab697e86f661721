"""What the commands on a saved model share. Their work is C++, which rushlight-run uses too."""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import rushlight

Command = Callable[[argparse.Namespace], int]


def add_model_arguments(parser: argparse.ArgumentParser, takes_inputs: bool = True) -> None:
    parser.add_argument("model", help="a file that jit.save wrote, in Rushlight or in PyTorch")
    if takes_inputs:
        parser.add_argument(
            "inputs",
            nargs="*",
            type=os.fsencode,
            metavar="input",
            help="a .npy file, a shape for made-up values (8x3x224x224, 1x128:int64) or a number; "
            "it may start with the argument's name and =",
        )
    parser.add_argument("--method", default="forward")
    parser.add_argument("--threads", type=int, metavar="N", help="for each operator")


def on_model(work: Callable[[Any, argparse.Namespace], bytes]) -> Command:
    """Makes a command of a function that takes the loaded model and returns its report."""

    @functools.wraps(work)
    def run(arguments: argparse.Namespace) -> int:
        try:
            if arguments.threads is not None:
                rushlight.set_num_threads(arguments.threads)
            report = work(rushlight.jit.load(arguments.model), arguments)
        except Exception as error:  # A model can raise any kind.
            print(f"rushlight {arguments.command}: {error}", file=sys.stderr)
            return 1
        print(report.decode(errors="replace"), end="")
        return 0

    return run
