"""Linear algebra: the operators whose names start with `linalg_`."""

from rushlight._C import _LinAlgError as LinAlgError  # noqa: F401
from rushlight._C._linalg import *  # noqa: F403
