"""`rushlight demo`: runs examples/gpt.py, a plain PyTorch program, on Rushlight."""

import argparse
import runpy
from pathlib import Path

import rushlight


def _example() -> Path:
    """A wheel carries the example inside the package, and a checkout has it at its top."""
    package = Path(rushlight.__file__).parent
    carried = package / "_examples/gpt.py"
    return carried if carried.exists() else package.parents[1] / "examples/gpt.py"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, help="how long to train; 50 takes a few seconds")


def run(arguments: argparse.Namespace) -> int:
    rushlight.as_torch()
    flags = [] if arguments.steps is None else [f"--steps={arguments.steps}"]
    runpy.run_path(str(_example()))["main"](flags)
    return 0
