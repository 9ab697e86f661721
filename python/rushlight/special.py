"""The operators whose names start with `special_`."""

from rushlight._C._special import *  # noqa: F403
