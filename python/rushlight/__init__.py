"""Rushlight: tensors, autograd and neural networks with PyTorch's interface."""

# ruff: noqa: F401, F403, I001
from __future__ import annotations

import importlib
from math import e, inf, nan, pi

from rushlight import _C, _private_queries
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
from rushlight._missing import missing_name as _missing_name
from rushlight._settings import *
from rushlight import _tensor
from rushlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from rushlight.functional import *
from rushlight.torch_version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

newaxis = None

_SUBMODULES = frozenset(
    [
        "amp",
        "ao",
        "quantization",
        "cpu",
        "distributions",
        "testing",
        "_dynamo",
        "_tensor_str",
        "accelerator",
        "compiler",
        "distributed",
        "fx",
        "hub",
        "jit",
        "mps",
        "mtia",
        "onnx",
        "xla",
        "xpu",
        "_ops",
        "_utils",
        "autograd",
        "backends",
        "cuda",
        "export",
        "fft",
        "func",
        "futures",
        "library",
        "linalg",
        "masked",
        "multiprocessing",
        "nn",
        "optim",
        "overrides",
        "profiler",
        "random",
        "return_types",
        "serialization",
        "signal",
        "sparse",
        "special",
        "storage",
        "types",
        "utils",
        "version",
    ]
)
_STORAGE_KINDS = (
    "BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long Short "
    "QInt8 QInt32 QUInt8"
)
_AUTOCAST_NAMES = (
    "autocast_decrement_nesting autocast_increment_nesting clear_autocast_cache "
    "get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype is_autocast_cache_enabled "
    "is_autocast_cpu_enabled is_autocast_enabled set_autocast_cache_enabled set_autocast_cpu_dtype "
    "set_autocast_cpu_enabled set_autocast_dtype set_autocast_enabled set_autocast_gpu_dtype"
)
_TENSOR_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short"

# Names that load their module on first use, which keeps `import rushlight` quick.
_HOMES = {
    name: home
    for home, names in {
        "_checks": [
            "_assert",
            "_assert_async",
            "_check",
            "_check_is_size",
            "_check_tensor_all",
            "_check_tensor_all_with",
            "_check_value",
            "_check_with",
            "sym_float",
            "sym_int",
            "sym_ite",
            "sym_max",
            "sym_min",
            "sym_not",
            "sym_sum",
        ],
        "amp": ["GradScaler", "autocast"],
        "accelerator": ["get_device_module"],
        "_private_queries": ["_shape_as_tensor"],
        "compiler": ["compile"],
        "_legacy_types": [f"{kind}Tensor" for kind in _TENSOR_KINDS.split()]
        + ["set_default_tensor_type", "typename"],
        "_ops": ["ops"],
        "_quantize": ["quantize"],
        "_quantized_tensors": [
            "per_channel_affine",
            "per_channel_affine_float_qparams",
            "per_channel_symmetric",
            "per_tensor_affine",
            "per_tensor_symmetric",
            "qscheme",
        ],
        "_printing": ["set_printoptions"],
        "_type_info": ["finfo", "iinfo"],
        "_C": [
            "Block",
            "DisableTorchFunction",
            "DisableTorchFunctionSubclass",
            "Future",
            "Generator",
            "Graph",
            "JITException",
            "Node",
            "ScriptFunction",
            "ScriptModule",
            "Value",
            "parse_ir",
            "parse_schema",
            "default_generator",
            "is_anomaly_check_nan_enabled",
            "is_anomaly_enabled",
            "set_anomaly_enabled",
            *_AUTOCAST_NAMES.split(),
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


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"rushlight.{name}")
    if name.startswith("_") and not name.startswith("__"):
        for home in (_C._VariableFunctions, _C._functionalization):
            if hasattr(home, name):
                return getattr(home, name)
    if name not in _HOMES:
        return _missing_name(__name__, name)
    globals()[name] = getattr(importlib.import_module(f"rushlight.{_HOMES[name]}"), name)
    return globals()[name]


__getattr__: Any = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_HOMES})
