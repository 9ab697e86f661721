"""Finds the LAPACK of the scipy-openblas32 wheel, without importing that package."""

import os
from importlib.util import find_spec
from pathlib import Path


def library_path() -> bytes:
    """Empty if the wheel is not installed."""
    spec = find_spec("scipy_openblas32")
    for folder in (spec and spec.submodule_search_locations) or ():
        for library in sorted(Path(folder).glob("lib/lib*openblas*.so*")):
            return os.fsencode(library)
    return b""
