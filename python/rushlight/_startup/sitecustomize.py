"""Carries the `torch` alias into child interpreters: `as_torch` puts this folder on their path.

It then steps aside, and runs the `sitecustomize` that it hid, if there is one.
"""

import importlib
import os
import sys
from importlib.machinery import SourceFileLoader


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if os.environ.get("RUSHLIGHT_AS_TORCH") == "1":
        # Loaded by path, so that a child that never imports torch never pays for Rushlight.
        alias = type(sys)("_rushlight_alias")
        alias.__file__ = os.path.join(os.path.dirname(here), "_alias.py")
        SourceFileLoader(alias.__name__, alias.__file__).exec_module(alias)
        alias.install_finder()
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = this


if __name__ == "sitecustomize":
    _start()
