"""Layers, losses and the Module that holds them."""

# ruff: noqa: F401, F403
from rushlight.nn import functional, grad, init, modules, parameter, utils
from rushlight.nn.modules import *
from rushlight.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
