"""Collectives that autograd can follow."""

from rushlight.distributed.nn.functional import *  # noqa: F403
