"""`python -m torch.distributed.run`, which is `rushlight launch`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from rushlight.cli import launch
from rushlight.distributed._agent import Agent


def get_args_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=launch.__doc__)
    launch.add_arguments(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    """Raises ChildFailedError if the job fails."""
    Agent(launch.job_from(args)).run()


def main(args: Sequence[str] | None = None) -> None:
    if status := launch.run(get_args_parser().parse_args(args)):
        sys.exit(status)


if __name__ == "__main__":
    main()
