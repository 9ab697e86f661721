"""The operators whose names start with `linalg_`."""

from rushlight._C._linalg import *  # noqa: F403
