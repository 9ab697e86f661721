"""Translates between the module names in a file, which are PyTorch's, and ours."""

from __future__ import annotations

import pickle
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING

import rushlight

# Where PyTorch keeps the things that we keep elsewhere.
_THEIR_HOMES = {
    ("rushlight._C", "UntypedStorage"): "torch.storage",
    ("rushlight.nn.modules._attention", "MultiheadAttention"): "torch.nn.modules.activation",
    ("rushlight._utils", "_rebuild_from_type_v2"): "torch._tensor",
}
_OUR_HOMES = {(theirs, name): ours for (ours, name), theirs in _THEIR_HOMES.items()}
# Packages of ours, with submodules, that are one module in PyTorch.
_FLATTENED = {
    "rushlight.functional": "torch",
    "rushlight.nn.functional": "torch.nn.functional",
    "rushlight.serialization": "torch.serialization",
}


def is_inside(module: str, package: str) -> bool:
    return module == package or module.startswith(package + ".")


def module_in_file(module: str, name: str) -> str:
    if not is_inside(module, "rushlight"):
        return module
    for package, theirs in _FLATTENED.items():
        if is_inside(module, package):
            return theirs
    return _THEIR_HOMES.get((module, name), "torch" + module.removeprefix("rushlight"))


def module_here(module: str, name: str) -> str:
    if not is_inside(module, "torch"):
        return module
    return _OUR_HOMES.get((module, name), "rushlight" + module.removeprefix("torch"))


def name_in_file(module: str, name: str) -> str:
    """The full name of a global, the same whichever library or protocol spelled it."""
    module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
    return f"{module_in_file(module, name)}.{name}"


def _get_layout(name: str) -> rushlight.layout:
    layout = vars(rushlight).get(name.removeprefix("torch."))
    if not isinstance(layout, rushlight.layout):
        raise pickle.UnpicklingError(f"load: {name} is not a layout that Rushlight has")
    return layout
