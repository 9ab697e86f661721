"""Layers, losses and the Module that holds them."""

# ruff: noqa: F401, F403
from importlib import import_module
from typing import Any

from rushlight._missing import missing_name
from rushlight.nn import attention, functional, grad, init, modules, parallel, parameter, utils
from rushlight.nn.modules import *
from rushlight.nn.parallel import DataParallel
from rushlight.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter


def __getattr__(name: str) -> Any:
    if name == "quantized":
        return import_module(f"{__name__}.{name}")
    return missing_name(__name__, name)
