"""`python -m torch.distributed.launch`: the older launcher, which passes --local-rank."""

import sys

from rushlight.cli.launch import run
from rushlight.distributed.run import get_args_parser

if __name__ == "__main__":
    parser = get_args_parser()
    parser.add_argument("--use-env", "--use_env", action="store_true", help="only set LOCAL_RANK")
    sys.exit(run(parser.parse_args()))
