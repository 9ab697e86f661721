"""Rushlight: tensors, autograd and neural networks with PyTorch's interface."""

# ruff: noqa: F401, F403, I001
from __future__ import annotations

import importlib
from math import e, inf, nan, pi

from rushlight import _C
from rushlight._alias import as_torch
from rushlight._C import (
    OutOfMemoryError,
    Size,
    Tensor,
    UntypedStorage,
    can_cast,
    device,
    dtype,
    get_default_device,
    get_default_dtype,
    get_num_threads,
    is_grad_enabled,
    is_inference_mode_enabled,
    layout,
    memory_format,
    promote_types,
    result_type,
    set_default_dtype,
    set_num_threads,
)
from rushlight._C._functions import *
from rushlight._constants import *
from rushlight._settings import *
from rushlight import _tensor
from rushlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from rushlight.functional import *

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "2.13.0+rushlight.0.1.0"
newaxis = None

_SUBMODULES = frozenset(
    "_utils autograd backends cuda fft func linalg masked nn optim overrides random return_types "
    "serialization signal sparse special storage types utils version".split()
)
_STORAGE_KINDS = (
    "BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long Short"
)
_TENSOR_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short"

# Names that load their module on first use, which keeps `import rushlight` quick.
_HOMES = {
    name: home
    for home, names in {
        "_legacy_types": [f"{kind}Tensor" for kind in _TENSOR_KINDS.split()]
        + ["set_default_tensor_type", "typename"],
        "_ops": ["ops"],
        "_printing": ["set_printoptions"],
        "_type_info": ["finfo", "iinfo"],
        "_C": [
            "Generator",
            "default_generator",
            "is_anomaly_check_nan_enabled",
            "is_anomaly_enabled",
            "set_anomaly_enabled",
        ],
        "func": ["vmap"],
        "random": ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"],
        "serialization": ["load", "save"],
        "storage": [f"{kind}Storage" for kind in _STORAGE_KINDS.split()]
        + ["Storage", "TypedStorage", "is_storage"],
        "utils.dlpack": ["from_dlpack", "to_dlpack"],
    }.items()
    for name in names
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"rushlight.{name}")
    if name.startswith("_") and not name.startswith("__"):
        for home in (_C._VariableFunctions, _C._functionalization):
            if hasattr(home, name):
                return getattr(home, name)
    if name not in _HOMES:
        raise AttributeError(f"module 'rushlight' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"rushlight.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_HOMES})
