"""`python -m rushlight.cli`: the `rushlight` command, where its script is not on the path."""

import sys

from rushlight.cli import main

sys.exit(main())
