"""Layers, losses and the Module that holds them."""

# ruff: noqa: F401, F403

from rushlight._missing import missing_names as _missing_names
from rushlight.nn import attention, functional, grad, init, modules, parallel, parameter, utils
from rushlight.nn.modules import *
from rushlight.nn.parallel import DataParallel
from rushlight.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__getattr__ = _missing_names(__name__, "intrinsic quantized")
