"""Gives a module a second path, where PyTorch keeps the same code in a file of its own."""

import sys


def add_paths(parent: str, names: str, home: str) -> None:
    """Makes each `parent.name` the loaded module `home`, in imports and as an attribute."""
    for name in names.split():
        sys.modules[f"{parent}.{name}"] = vars(sys.modules[parent])[name] = sys.modules[home]
