"""Stores this release's files, unless it has them. Run it as a module, from the project's root."""

import shutil
import sys
import tempfile
import warnings
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path


def imported(name):
    """By a relative path, since a saved module records the file of each line that made it."""
    loader = SourceFileLoader(f"tests.promises.{name}", f"tests/promises/{name}.py")
    sys.modules[loader.name] = module = module_from_spec(spec_from_loader(loader.name, loader))
    loader.exec_module(module)
    return module


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    imported("samples")
    stored = imported("stored")
    if (folder := stored.FOLDER / stored.RELEASE).exists():
        print(f"The files of {stored.RELEASE} are stored already, and stay as they are.")
    else:
        with tempfile.TemporaryDirectory() as draft:
            stored.store(Path(draft))
            shutil.copytree(draft, folder)
