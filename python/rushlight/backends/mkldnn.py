"""oneDNN, which Rushlight does not use; the switches only keep what is written to them."""

from rushlight.backends.mkl import is_available as is_available

enabled = True
deterministic = False
