"""Reverse-mode differentiation."""

from rushlight._missing import missing_names as _missing_names
from rushlight._other_paths import add_paths as _add_paths
from rushlight.autograd import forward_ad, function, functional, grad_mode, graph
from rushlight.autograd._engine import Variable, _is_checkpoint_valid, backward, grad
from rushlight.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from rushlight.autograd.function import Function
from rushlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from rushlight.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "_is_checkpoint_valid",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "set_detect_anomaly",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]

_add_paths(__name__, "variable", f"{__name__}._engine")

__getattr__ = _missing_names(__name__, "profiler")
