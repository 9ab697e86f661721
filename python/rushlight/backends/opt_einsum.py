"""The opt_einsum package, which Rushlight does not use; the switches only keep what is written."""

from rushlight.backends.mkl import is_available as is_available

enabled = False
strategy: str | None = None
