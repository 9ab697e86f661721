"""Makes `import torch` find Rushlight: the same module objects, under a second name.

A child interpreter loads this file alone at start-up, so it imports nothing from the package.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder
    from types import CodeType, ModuleType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))


_REAL_NAMES = {"torch": "rushlight", "torch_xla": "rushlight.xla"}


def _real_name(alias: str) -> str:
    package, dot, rest = alias.partition(".")
    return _REAL_NAMES[package] + dot + rest


class TorchFinder:
    """The import system's finder and loader for `torch`, `torch_xla` and their submodules."""

    finds_rushlight = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _REAL_NAMES:
            return None
        from importlib.util import find_spec

        loaded = sys.modules.get(_real_name(name))
        real = loaded.__spec__ if loaded else find_spec(_real_name(name))
        if real is None and name == "torch":
            # Falling through would quietly run this process on PyTorch.
            raise ModuleNotFoundError(
                f"RUSHLIGHT_AS_TORCH is set, but {sys.executable} cannot import rushlight",
                name="rushlight",
            )
        if real is None and loaded is None:
            return None
        spec = ModuleSpec(name, self, origin=real.origin if real else None)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations if real else None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        importlib.import_module(_real_name(placeholder.__name__))
        # All that is loaded gets its alias now. Importing it later would bind it in its parent once
        # more, over any function that has since taken its name there.
        alias = placeholder.__name__.partition(".")[0]
        for name, module in list(sys.modules.items()):
            if f"{name}.".startswith(f"{_REAL_NAMES[alias]}."):
                sys.modules[alias + name.removeprefix(_REAL_NAMES[alias])] = module

    def get_code(self, name: str) -> CodeType | None:
        """Serves `python -m torch.some_tool`."""
        from importlib.util import find_spec

        real: Any = find_spec(_real_name(name))
        return real.loader.get_code(real.name)

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        """Serves `importlib.metadata.version("torch")`."""
        if context.name is not None and context.name.lower() != "torch":
            return
        from importlib.metadata import Distribution
        from pathlib import Path

        version = importlib.import_module("rushlight").__version__
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
            "top_level.txt": "torch\n",
        }

        class Alias(Distribution):
            def read_text(self, filename: str) -> str | None:
                return files.get(filename)

            def locate_file(self, path: Any) -> Any:
                return Path(_PACKAGE).parent / path

        yield Alias()


def install_finder() -> None:
    if not any(getattr(finder, "finds_rushlight", False) for finder in sys.meta_path):
        sys.meta_path.insert(0, TorchFinder())


def as_torch() -> None:
    """From now on `import torch` gives Rushlight, here and in child processes."""
    loaded = sys.modules.get("torch")
    if loaded is not None and loaded is not sys.modules.get("rushlight"):
        raise RuntimeError(
            "as_torch: PyTorch is already imported; call as_torch() before the first `import torch`"
        )
    install_finder()
    startup = os.path.join(_PACKAGE, "_startup")
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *(e for e in entries if e != startup)])
    os.environ["RUSHLIGHT_AS_TORCH"] = "1"
    # Hugging Face's libraries would move their work to a torch_xla that they can import.
    os.environ.setdefault("USE_TORCH_XLA", "0")
